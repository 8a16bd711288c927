"""Another thread may import at any moment, as Prefect's do."""

import gc
import re
import sys
import threading
from importlib.util import find_spec
from types import ModuleType

import toys
from toys import ROOT

from rleval.usercode import own_code, references, values
from rleval.usercode.variables import variables_of


def test_nothing_iterates_over_sys_modules_itself():
    """Even `list(sys.modules.items())` can run a finalizer, and so let another thread in."""
    safe = re.compile(
        r"sys\.modules(\[|\.(copy|get|pop)\b)|len\(sys\.modules\)"
        r"|(if|and|or) \S+ (not )?in sys\.modules\b(?!\.)"
    )
    sources = [path for folder in ("rleval", "tasks", "flows") for path in (ROOT / folder).rglob("*.py")]
    lines = [f"{path.name}: {line}" for path in sources for line in path.read_text().splitlines()]
    assert [line for line in lines if "sys.modules" in safe.sub("", line)] == []


def test_modules_and_their_variables_may_come_and_go_meanwhile(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    done, interval = threading.Event(), sys.getswitchinterval()

    def churn():
        while not done.is_set():
            for name in (names := [f"passing{number}" for number in range(50)]):
                sys.modules[name] = vars(toys)[name] = ModuleType(name)
            for name in names:
                del sys.modules[name], vars(toys)[name]

    (thread := threading.Thread(target=churn)).start()
    sys.setswitchinterval(1e-5)
    try:
        for turn in range(4):
            references.look_in([tmp_path / str(turn)])
            assert "toys" in own_code.loaded()
            assert toys.coin in [each for each in variables_of(["toys"]).values() if callable(each)]
            assert type(values.loads(values.dumps(object(), ()))) is object
    finally:
        done.set()
        thread.join()
        sys.setswitchinterval(interval)


def test_a_folder_is_searched_anew_while_other_packages_are_being_imported(tmp_path, monkeypatch):
    """The garbage collector stands for the other thread: it runs in the same places, and on demand."""
    folder, threshold = tmp_path / "later", gc.get_threshold()
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "path_importer_cache", {f"/package{each}": object() for each in range(5000)})
    references.look_in([folder])
    assert find_spec("written_later") is None
    folder.mkdir()
    (folder / "written_later.py").touch()

    def import_a_package(*_):
        sys.path_importer_cache[f"/package{len(sys.path_importer_cache)}"] = None

    gc.callbacks.append(import_a_package)
    gc.set_threshold(100)
    try:
        references.look_in([folder])
    finally:
        gc.set_threshold(*threshold)
        gc.callbacks.remove(import_a_package)
    assert find_spec("written_later").origin == str(folder / "written_later.py")
