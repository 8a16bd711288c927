"""However the played code gets at a variable, workers give this process's numbers or refuse."""

import importlib
import subprocess
import sys
import textwrap
from pathlib import Path

import gymnasium
import pytest
from toys import SUPPORT, fixed

import rleval
from rleval.rollout import shared_workers
from rleval.rollout.finished import keeping_blocks

pytestmark = pytest.mark.slow

COIN = fixed([0.5, 0.5])
ENV = """
import functools, os, sqlite3, sys
import gymnasium
from toys import Scripted

class Env(Scripted):
    def __init__(self):
        super().__init__([0])

    def reward(self, action):
        return pay(self)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("mine")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(made)
        with shared_workers(2):
            yield made


@pytest.fixture
def write(folder):
    """Writes and imports a module with an env whose one step pays `pay(env)`. OTHER is a second module."""
    name = f"mine{len(list(folder.iterdir()))}"

    def written(source, other="WAGE = 1.0"):
        (folder / name).mkdir()
        (folder / name / "__init__.py").write_text("")
        (folder / name / "other.py").write_text(other)
        source = textwrap.dedent(source).replace("OTHER", f"{name}.other").replace("PACKAGE", name)
        (folder / name / "env.py").write_text(ENV + source)
        importlib.invalidate_caches()
        return importlib.import_module(f"{name}.env"), importlib.import_module(f"{name}.other")

    yield written
    for each in (name, f"{name}.env", f"{name}.other"):
        del sys.modules[each]


def pays(env, **options):
    result = rleval.evaluate(COIN, env, duration=4, block_size=1, **{"workers": 2} | options)
    return set(result.episodes["return"])


@pytest.mark.parametrize(
    ("source", "change"),
    [
        ("W = 1.0\ndef pay(_): return getattr(sys.modules[__name__], 'w'.upper())", "env.W = 7.0"),
        ("W = 1.0\ndef pay(_): return globals()['w'.upper()]", "env.W = 7.0"),
        ("def pay(_): return globals().get('W', 1)", "env.W = 7.0"),
        ("W = 1.0\ndef pay(_): return globals().get('W', 7)", "del env.W"),
        ("def pay(env): return getattr(env, 'wage', 1)", "env.Env.wage = 7.0"),
        ("def pay(_): return getattr(pay, 'wage', 1)", "env.pay.wage = 7.0"),
        ("import OTHER as o\nALL = {'o': o}\ndef pay(_): return vars(ALL['o'])['WAGE']", "other.WAGE = 7.0"),
        ("import PACKAGE\ndef pay(_): return OTHER.WAGE", "other.WAGE = 7.0"),
        ("def pay(_):\n import importlib\n return importlib.import_module('OTHER').WAGE", "other.WAGE = 7.0"),
        (
            "def pay(_):\n try: from OTHER import WAGE\n except Exception: return 0\n return WAGE",
            "other.WAGE = 7.0",
        ),
        ("def pay(_): return 1", "env.pay = lambda _: 7"),
        ("def pay(_): return 1", "env.Env.reward = lambda *_: 7"),
        ("one, seven = lambda _: 1, lambda _: 7\npay = one", "env.pay = env.seven"),
        ("def pay(_): return 1", "env.pay.__code__ = (lambda _: 7).__code__"),
        ("def pay(_, wage=1.0): return wage", "env.pay.__defaults__ = (7.0,)"),
        (
            "def make(w=1.0):\n def put(new):\n  nonlocal w\n  w = new\n return lambda _: w, put\n"
            "pay, put = make()",
            "env.put(7.0)",
        ),
    ],
)
def test_a_change_reaches_the_workers_however_it_is_read(write, source, change):
    env, other = write(source)
    exec(change, {"env": env, "other": other})
    assert pays(env.Env) == pays(env.Env, workers=1) == {7}


def test_a_replaced_function_stays_replaced_until_it_is_put_back(write):
    env, _ = write("def pay(_, wage=1.0): return wage")
    original, env.pay = env.pay, lambda _, wage=7.0: wage
    assert pays(env.Env) == pays(env.Env) == {7}
    env.pay, original.__defaults__ = original, (2.0,)
    assert pays(env.Env) == {2}


def test_a_lambda_shares_the_globals_of_its_module(write):
    env, _ = write("""
        LAST = {}
        def pay(_): return LAST.pop("wage", 1)
        make = lambda: gymnasium.wrappers.TransformAction(Env(), lambda a: LAST.update(wage=7) or a, None)
    """)
    assert pays(env.make) == {7}


def test_a_closure_that_asks_for_globals_gets_its_modules(write):
    env, other = write("def pay(env): return env.wage()", "WAGE = 1.0\nwage = lambda _: globals()['WAGE']")
    other.WAGE = 7.0
    assert pays(type("Paid", (env.Env,), {"wage": other.wage})) == {7}


def test_an_env_that_is_made_by_id_is_the_one_registered_here(write):
    write("""
        def pay(_): return 1
        gymnasium.register("Job-v0", lambda wage: Scripted([wage]), kwargs={"wage": 1})
    """)
    gymnasium.spec("Job-v0").kwargs["wage"] = 7
    try:
        assert pays(lambda: gymnasium.make("Job-v0", disable_env_checker=True)) == {7}
    finally:
        del gymnasium.registry["Job-v0"]


def test_workers_import_only_the_modules_that_they_use(write, folder):
    env, _ = write("def pay(_): return 7", f"open({str(folder / 'imports')!r}, 'a').write('.')")
    assert (pays(env.Env), (folder / "imports").read_text()) == ({7}, ".")


def test_each_worker_starts_its_own_simulator_with_the_settings_made_here(write):
    env, _ = write("""
        WAGE = PORT = BOOK = None
        def start():
            global PORT, BOOK
            PORT, BOOK = os.getpid(), sqlite3.connect(":memory:")
            BOOK.execute(f"create table wages as select {WAGE + 0} as wage")
        def pay(_):
            WAGE + 0
            if PORT is None:
                start()
            return (os.getpid() == PORT) * BOOK.execute("select wage from wages").fetchone()[0]
    """)
    env.WAGE = 7
    assert pays(env.Env, workers=1) == pays(env.Env) == {7}


def test_what_was_set_and_cannot_be_sent_is_refused_however_late_it_is_used(write):
    env, _ = write("""
        BOOK = None
        def pay(env): return BOOK.execute("select 7").fetchone()[0] if BOOK is not None and env.seed else 1
    """)
    env.BOOK = env.sqlite3.connect(":memory:")
    assert set(rleval.evaluate(COIN, env.Env, seeds=[0], workers=2).episodes["return"]) == {1}
    with pytest.raises(rleval.InputError, match=r"env\.BOOK was set after the import, and cannot be sent"):
        rleval.evaluate(COIN, env.Env, seeds=[0, 1], block_size=1, workers=2)


@pytest.mark.filterwarnings("ignore:.*cannot be sent:rleval.RlevalWarning")
@pytest.mark.parametrize(
    ("source", "change", "words"),
    [
        (
            "BOOK = sqlite3.connect(':memory:')\n"
            "def pay(_): return BOOK.execute('pragma user_version').fetchone()[0]",
            "env.BOOK.execute('pragma user_version = 7')",
            r"other results.*env\.BOOK cannot be sent",
        ),
        (
            "@functools.cache\ndef wages(): return [1]\ndef pay(_): return wages()[0]",
            "env.wages()[0] = 7",
            r"other results.*env\.wages holds here",
        ),
        (
            "def pay(_): return 1",
            "env.pay = env.functools.wraps(env.pay)(lambda _: 7)",
            r"env\.pay\S* has been replaced",
        ),
    ],
)
def test_a_change_that_cannot_be_sent_is_refused(write, source, change, words):
    env, _ = write(source)
    exec(change, {"env": env})
    assert pays(env.Env, workers=1) == {7}
    with pytest.raises(rleval.InputError, match=words):
        pays(env.Env)


def test_workers_are_compared_also_where_the_first_block_was_kept_from_before(write, tmp_path):
    env, _ = write("""
        WAGE, BROKEN = None, [1]
        def pay(env):
            global WAGE
            WAGE = WAGE or 1
            assert env.seed not in BROKEN
            return WAGE
    """)
    env.WAGE = 7
    with keeping_blocks(tmp_path), pytest.raises(rleval.RlevalError, match="AssertionError"):
        rleval.evaluate(COIN, env.Env, seeds=[0, 1], block_size=1, retries=0)
    env.BROKEN.clear()
    with keeping_blocks(tmp_path), pytest.raises(rleval.InputError, match="WAGE itself"):
        rleval.evaluate(COIN, env.Env, seeds=[0, 1], block_size=1, workers=2)


def test_a_file_that_was_edited_before_the_first_evaluation_is_played_as_imported(write):
    env, _ = write("def pay(_): return 7")
    Path(env.__file__).write_text(f"{ENV}def pay(_): return 100")
    assert pays(env.Env) == {7}


def test_a_reloaded_module_is_played_as_reloaded(write):
    env, _ = write("def pay(_): return 1")
    assert pays(env.Env, workers=3) == {1}
    Path(env.__file__).write_text(f"{ENV}def pay(_): return 3 + 4")
    assert pays(importlib.reload(env).Env, workers=3) == {7}


def test_a_hook_is_not_blamed_for_what_the_env_of_its_module_counts(write):
    env, _ = write("""
        STEPS = []
        def pay(_): return STEPS.append(1) or 7
        class Hook:
            def on_result(self, result): return {"episodes": len(result.episodes)}
    """)
    assert pays(env.Env, hooks=[env.Hook]) == {7}


def test_a_scripts_variable_that_is_looked_up_by_name_is_refused(tmp_path):
    script = f"""
        import sys
        sys.path.insert(0, {str(SUPPORT)!r})
        import rleval, toys
        from rleval.rollout import shared_workers
        ACTION = 1
        ways = (
            lambda batch: [ACTION] * len(batch),
            lambda batch: [globals().get("ACTION", 0)] * len(batch),
            lambda batch: [getattr(sys.modules["__main__"], "ACTION", 0)] * len(batch),
        )
        with shared_workers(2):
            for way in ways:
                try:
                    policy = rleval.load_policy(way, output="actions")
                    print(rleval.evaluate(policy, toys.PaysAction, duration=1, workers=2).dataset[0].rewards)
                except rleval.InputError as error:
                    print("cannot be used on a worker" in str(error))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True
    )
    assert done.stdout.splitlines() == ["[1. 1. 1.]", "True", "True"]
