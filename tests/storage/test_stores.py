"""Policies and logs by URL, against a real S3 server. What the same files give on disk is the measure."""

import functools
import http.server
import os
import shutil
import socket
import sys
import tarfile
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import buckets
import fsspec
import numpy as np
import pytest
import torch
from servers import free_port
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from suites import load, suite_of, write_runs
from toys import DATA
from zoos import agent, library_returns, vector_env, write_run

import rleval
from rleval.cli.clean import clean
from rleval.config import PolicySelection
from rleval.datasets.formats import monitor
from rleval.policies import loading
from rleval.policies.selection import Selector
from rleval.runtime import files, mirror, notices, stores
from rleval.stages.suite_finding import sightings

NORMALIZED = DATA / "sb3/ppo_cartpole_vecnormalize"
RLLIB = next((DATA / "rllib_checkpoint/ppo_cartpole").glob("*/class_and_ctor_args.pkl")).parent
AMOUNTS = {"loader": load, "output": "actions"}
LOG = b"episode,obs,action,reward\n0,0.5,1,2\n0,0.1,0,3\n1,0.2,1,4\n"
SEEN = np.random.default_rng(0).normal(size=(20, 4)).astype(np.float32)


@pytest.fixture(scope="module")
def s3():
    with buckets.serving() as server:
        yield server


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):
    monkeypatch.setenv("RLEVAL_HOME", str(tmp_path / "home"))
    monkeypatch.setattr(stores, "WAITS", (0, 0))
    s3.downloads, s3.fault = [], None
    return s3.bucket()


@pytest.fixture
def select(tmp_path_factory):
    def chosen(seen=(), **settings):
        selector = Selector(tmp_path_factory.mktemp("copies"), seen, freezes_code=True)
        return list(selector.select([PolicySelection(**settings)]))

    return chosen


def amount(source):
    return rleval.load_policy(source, **AMOUNTS).model(SEEN)[0, 0]


def matches(pattern):
    """Each match, with the stamps of all that it holds."""
    store = stores.Store(pattern)
    return {store.url_of(each.name): store.held_in(each) for each in store.matching()}


def test_a_glob_matches_as_on_disk_and_a_stamp_changes_with_the_content(bucket, tmp_path):
    for name in ("a_1.zip", "a_10.zip", ".a.zip", "x/a_2.zip", "x/y/a_3.zip", "x/y/b.txt", "[1]/c.zip"):
        (path := tmp_path / "runs" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("1")
    url = bucket.put("runs", tmp_path / "runs")
    bucket.put("runs/x/", b"")  # As a console makes a folder.
    for pattern in ("*", "a_?.zip", "*/*.zip", "**/a_*.zip", "x/**/*.txt", "x", "[1]/c.zip", "no/*"):
        on_disk = [path.relative_to(tmp_path) for path in files.matching(tmp_path / "runs" / pattern)]
        assert list(matches(f"{url}/{pattern}")) == [f"{bucket.url}/{path}" for path in on_disk]
    before = matches(f"{url}/*")
    bucket.put("runs/x/y/b.txt", b"2")
    assert [name for name, stamp in matches(f"{url}/*").items() if stamp != before[name]] == [f"{url}/x"]
    assert bucket.server.downloads == []


@pytest.mark.parametrize(
    ("folder", "name", "options"),
    [
        (NORMALIZED, "model.zip", {}),
        (NORMALIZED, "", {}),
        (DATA / "exported/ppo_cartpole", "*.onnx", {"output": "logits"}),
        (RLLIB.parent, RLLIB.name, {}),
    ],
)
def test_a_policy_is_the_same_as_on_disk(bucket, select, folder, name, options):
    url, path = f"{bucket.put('runs/one', folder)}/{name}", f"{folder}/{name}"
    stored, local = rleval.load_policy(url, **options), rleval.load_policy(path, **options)
    np.testing.assert_array_equal(stored.model(SEEN), local.model(SEEN))
    (one,), (other,) = select(source=url, **options), select(source=path, **options)
    assert (one.digest, one.step) == (other.digest, other.step)
    assert one.origin.startswith(f"{bucket.url}/runs/one")


def test_a_policy_folder_keeps_its_settings(bucket, select):
    (frozen,) = select(source=NORMALIZED, temperature=0.5)
    policy = rleval.load_policy(bucket.put("policies/champion", frozen.bundle))
    assert policy.temperature == 0.5
    np.testing.assert_array_equal(policy.model(SEEN), rleval.load_policy(NORMALIZED).model(SEEN))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.slow
def test_torchscript_and_statistics_are_known_by_their_content(bucket, select, tmp_path):
    torch.jit.trace(torch.nn.Linear(4, 200), torch.ones(1, 4)).save(tmp_path / "actor.ts")
    bucket.put("nets/actor.ts", tmp_path / "actor.ts")
    bucket.put("nets/notes.txt", b"x" * 5000)
    assert [each.name for each in select(source=f"{bucket.url}/nets", output="logits")] == ["actor"]
    url = bucket.put("odd/model.zip", NORMALIZED / "model.zip")
    bucket.put("odd/env.pkl", NORMALIZED / "vecnormalize.pkl")
    bucket.put("odd/replay_buffer.pkl", b"\x80" * 5000)
    with pytest.raises(rleval.InputError, match=rf"env\.pkl lies beside {url} and may hold"):
        rleval.load_policy(url)
    named = rleval.load_policy(url, normalization=f"{bucket.url}/odd/env.pkl")
    np.testing.assert_array_equal(named.model(SEEN), rleval.load_policy(NORMALIZED).model(SEEN))
    assert {"nets/notes.txt", "odd/replay_buffer.pkl"}.isdisjoint(bucket.server.downloads)


@pytest.mark.slow
def test_a_zoo_run_brings_its_env_and_settings_even_to_a_model_in_a_subfolder(bucket, tmp_path):
    normalized = VecNormalize(vector_env("CartPole-v1"), training=False, norm_reward=False)
    normalized.obs_rms.mean += 0.3
    model = agent(env := VecFrameStack(normalized, 2))
    run = write_run(tmp_path / "logs/a2c", "CartPole-v1", model, {"normalize": True, "frame_stack": 2})
    normalized.save(run / "CartPole-v1/vecnormalize.pkl")
    (run / "best").mkdir()
    model.save(run / "best/best_model.zip")
    logs = bucket.put("logs", tmp_path / "logs")
    url = f"{logs}/a2c/CartPole-v1_1"
    for source in (url, f"{url}/best/best_model.zip"):
        result = rleval.evaluate(source, seeds=[1, 2, 3])
        np.testing.assert_array_equal(result.episodes["return"], library_returns(model, env, [1, 2, 3]))
    watching = {"source": f"{url}/rl_model_*.zip", "select": "new"}
    assert rleval.Config(policies=[watching], evaluate={}).env.id == "CartPole-v1"
    suite = rleval.Config(policies=[logs])
    assert [each.checkpoint.origin for each in sightings(suite.policies, {})] == [f"{url}/CartPole-v1.zip"]


def test_a_suite_and_a_team_find_their_files(bucket, select, tmp_path):
    write_runs(tmp_path, {"new": {"a": [7, 8]}, "old": {"a": [2]}})
    url = bucket.put("runs", tmp_path / "runs")
    bucket.put("runs/old/a/seed_2/log.txt", b"crashed")
    config = rleval.load_config(
        suite_of(tmp_path), {"policies.0.source": f"{url}/{{method}}/{{task}}/seed_{{run}}/model.txt"}
    )
    found = sightings(config.policies, config.suite)
    assert bucket.server.downloads == []
    amounts = {
        (each.method, each.run): loading.load(each.checkpoint.policy).model(SEEN)[0, 0]
        for each in found
        if each.checkpoint
    }
    assert amounts == {("new", "1"): 7, ("new", "2"): 8, ("old", "1"): 2}
    assert found[-1].absence == f"{url}/old/a/seed_2 holds no model.txt."
    members = {"x": f"{url}/new/a/seed_*/model.txt", "y": f"{url}/old/a/seed_1/model.txt"}
    teams = select(agents=members, select="new", **AMOUNTS)
    assert [each.name for each in teams] == ["team/1", "team/2"]
    assert teams[1].origin == f"x: {url}/new/a/seed_2/model.txt, y: {members['y']}"
    assert [each.name for each in select({teams[0].digest}, agents=members, select="new", **AMOUNTS)] == [
        "team/2"
    ]


def test_an_object_is_downloaded_again_only_if_it_changed(bucket):
    url = bucket.put("a.txt", b"1")
    assert (amount(url), amount(url), bucket.server.downloads) == (1, 1, ["a.txt"])
    bucket.put("a.txt", b"2")
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(amount, [url] * 3)) == [2, 2, 2]
    assert bucket.server.downloads == ["a.txt"] * 2
    for path in files.held_in(mirror.root() / "objects"):  # A full disk, say.
        os.truncate(path, 0)
    assert amount(url) == 2
    clean(1, dry_run=False)
    assert files.held_in(mirror.root() / "objects")
    clean(0, dry_run=False)
    assert files.held_in(mirror.root()) == []


def test_a_loader_finds_the_files_beside_its_own(bucket):
    def scaled(path):
        return lambda seen: [float(path.read_text()) * float(path.with_name("scale.json").read_text())]

    for name, content in {"net_1.txt": b"1", "net_2.txt": b"2", "scale.json": b"10"}.items():
        bucket.put(f"run/{name}", content)
    assert rleval.load_policy(f"{bucket.url}/run/net_2.txt", loader=scaled, output="actions").model(0) == [20]
    assert "run/net_1.txt" not in bucket.server.downloads
    bucket.put("tune/params.json", b"3")
    url = bucket.put("tune/checkpoint_1/weights", b"").removesuffix("/weights")
    beside = rleval.load_policy(
        url, loader=lambda path: load(path.with_name("params.json")), output="actions"
    )
    assert beside.model(SEEN)[0, 0] == 3


def test_new_and_latest_download_only_what_they_take(bucket, select):
    def put(step, folder):
        bucket.put(f"run/ppo_vecnormalize_{step}_steps.pkl", NORMALIZED / "vecnormalize.pkl")
        bucket.put(f"run/ppo_{step}_steps.zip", folder / "model.zip")

    put(9, NORMALIZED)
    put(10, DATA / "sb3/ppo_cartpole")
    pattern, downloads = f"{bucket.url}/run/*.zip", bucket.server.downloads
    assert [each.step for each in select(source=pattern, select="latest")] == [10]
    assert sorted(downloads) == ["run/ppo_10_steps.zip", "run/ppo_vecnormalize_10_steps.pkl"]
    seen = {each.digest for each in select(source=pattern, select="new")}
    clean(0, dry_run=False)
    downloads.clear()
    put(11, DATA / "sb3/dqn_cartpole")
    assert [each.step for each in select(seen, source=pattern, select="new")] == [11]
    assert sorted(downloads) == ["run/ppo_11_steps.zip", "run/ppo_vecnormalize_11_steps.pkl"]
    bucket.delete("run/ppo_vecnormalize_9_steps.pkl")  # Now it is another policy.
    assert [each.step for each in select(seen, source=pattern, select="new")] == [9, 11]


def test_what_is_still_going_up_waits_for_the_next_look(bucket, select):
    def steps(pattern):
        with notices.gather() as said:
            return [each.name for each in select(source=f"{bucket.url}/{pattern}", select="new")], said

    bucket.put("sb3/step_1", NORMALIZED)
    url = bucket.put("sb3/step_2/model.zip", NORMALIZED / "model.zip")
    names, (warning,) = steps("sb3/*/model.zip")
    assert len(names) == 1
    assert warning.startswith(f"{url} is half-written or gone, and was skipped. It lacks VecNormalize")
    bucket.put("sb3/step_2", NORMALIZED)
    cut = bucket.put("sb3/step_3/model.zip", (NORMALIZED / "model.zip").read_bytes()[:5000])
    bucket.put("sb3/step_3/vecnormalize.pkl", NORMALIZED / "vecnormalize.pkl")
    assert steps("sb3/*/model.zip") == (["model"] * 2, [f"{cut} is half-written or gone, and was skipped."])

    bucket.put("rllib/checkpoint_1", RLLIB)
    bucket.put("rllib/checkpoint_2/class_and_ctor_args.pkl", RLLIB / "class_and_ctor_args.pkl")
    assert steps("rllib/*")[0] == ["checkpoint_1"]
    bucket.put("rllib/checkpoint_2", RLLIB)
    assert steps("rllib/*") == (["checkpoint_1", "checkpoint_2"], [])


@pytest.mark.slow
def test_an_rllib_module_plays_through_the_connectors_of_its_checkpoint(bucket, select, tmp_path):
    with tarfile.open(DATA / "rllib_checkpoint/made.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    whole, module = tmp_path / "ppo_filtered", "learner_group/learner/rl_module/default_policy"
    for each in whole.iterdir():
        if each.name != "env_runner":
            bucket.put(f"run/first/{each.name}", each)
    with pytest.warns(rleval.RlevalWarning, match="It lacks its env_to_module_connector"):
        assert select(source=f"{bucket.url}/run/*") == []
    bucket.put("run/first/env_runner", whole / "env_runner")
    (stored,), (local,) = select(source=f"{bucket.url}/run/first/{module}"), select(source=whole / module)
    assert (stored.digest, stored.step) == (local.digest, local.step)


@pytest.mark.parametrize("key", ["run/one/a.txt", "run/one/b.txt"])
def test_a_checkpoint_that_changes_during_its_download_is_skipped(bucket, select, key):
    def meanwhile(method, path):
        if method == "GET" and path.endswith("a.txt"):
            bucket.server.fault = None
            bucket.put(key, b"2")

    def first(folder):
        return load(folder / "a.txt")

    bucket.put("run/one/a.txt", b"1")
    bucket.server.fault, settings = meanwhile, {"source": f"{bucket.url}/run/*", "output": "actions"}
    with pytest.warns(rleval.RlevalWarning, match="run/one is half-written"):
        assert select(loader=first, **settings) == []
    assert len(select(loader=first, **settings)) == 1


@pytest.mark.parametrize(
    "name", ["formats/dataset_v3", "rllib_json/cartpole_vector_multifile", "rllib_parquet/tabular_cartpole"]
)
def test_a_log_is_the_same_as_on_disk(bucket, name):
    url = bucket.put("logs/one", DATA / name)
    with notices.gather() as local_said:
        local = rleval.read_dataset(DATA / name)
    with notices.gather() as said:
        stored = rleval.read_dataset(url)
    assert stored.episodes.equals(local.episodes)
    assert said == [each.replace(str(DATA / name), url) for each in local_said]
    assert stored.origin.source == (
        local.origin.source and local.origin.source.replace(str(DATA / name), url)
    )


def test_other_stores_and_kinds_of_log(bucket, tmp_path):
    (tmp_path / "a log.csv").write_bytes(LOG)
    fsspec.filesystem("memory").pipe(f"/{bucket.name}/day_1.csv", LOG)
    for url in ((tmp_path / "a log.csv").as_uri(), f"memory://{bucket.name}/*.csv"):
        assert rleval.read_dataset(url).episodes["return"].tolist() == [5, 4]
    bucket.put("run/0.monitor.csv", b'#{"t_start": 1}\nr,l,t\n' + b"3,3,0.1\n" * 500)
    bucket.put("run/model.zip", b"x")
    assert monitor.read(monitor.files_at(f"{bucket.url}/run"))["return"].sum() == 1500
    assert bucket.server.downloads == ["run/0.monitor.csv"]
    with pytest.raises(rleval.InputError, match=f"^{bucket.url}/bad.csv"):
        rleval.read_dataset(bucket.put("bad.csv", b"obs,action\n1,1\n"))


def test_a_store_that_fails_is_not_taken_for_an_empty_one(bucket, select, monkeypatch):
    server, asked = bucket.server, []
    for step in (1, 2):
        bucket.put(f"run/net_{step}.txt", str(step).encode())
    watched = functools.partial(select, source=f"{bucket.url}/run/*.txt", select="new", **AMOUNTS)

    server.fault = lambda *request: asked.append(request) or (403, "AccessDenied")
    with pytest.raises(stores.RefusedError, match=f"The store refuses {bucket.url}/run"):
        watched()
    assert len(asked) == 1
    server.fault = lambda _, path: (
        path.endswith("net_2.txt") and (asked.append(path) or (500, "InternalError"))
    )
    with pytest.raises(stores.StoreError, match=r"run/net_2\.txt cannot be read, after 3 tries"):
        watched()
    assert len(asked) == 1 + 3
    once = iter([(503, "SlowDown")])
    server.fault = lambda *_: next(once, None)
    assert len(watched()) == 2
    assert server.downloads == ["run/net_1.txt", "run/net_2.txt"]

    monkeypatch.setenv("RLEVAL_STORE_TIMEOUT", "0.1")
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for port in (silent.getsockname()[1], free_port()):
            monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"http://127.0.0.1:{port}")
            with pytest.raises(stores.StoreError, match="after 3 tries"):
                watched()


def test_mistakes_are_named(bucket, monkeypatch):
    for source, words in {
        f"{bucket.url}/absent.zip": r"absent\.zip does not exist",
        f"{bucket.url}/*.zip": rf"^{bucket.url}/\*\.zip holds no saved model",
        "s3://absent/*.zip": "there is no bucket 'absent'",
        "s33://bucket/a.zip": "no store called 's33'. Did you mean 's3'",
        "s3://me:pass/word@bucket/a.zip": r"^source: s3://bucket/a\.zip: S3 takes no credentials in the URL",
    }.items():
        with pytest.raises(rleval.InputError, match=words):
            rleval.load_policy(source)
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(rleval.InputError, match="needs the extra `s3`"):
        rleval.load_policy("s3a://bucket/a.zip")  # A scheme whose class fsspec has not loaded yet.


def test_an_object_cannot_be_written_outside_the_cache(bucket):
    bucket.put("logs/a.csv", LOG)
    store = stores.Store(f"{bucket.url}/logs")
    view = mirror.View(store, [*store.held_in(*store.matching()), stores.Entry("../../out.csv", size=1)])
    assert [path.name for path in files.held_in(mirror.root())] == [path.name for path in view.entries]


def test_a_folder_that_cannot_be_listed_hides_no_statistics(bucket, select, monkeypatch):
    url = f"{bucket.put('team/run', NORMALIZED)}/model.zip"
    bucket.server.fault = lambda _, path: "prefix=team/&" in path and (403, "AccessDenied")
    with pytest.warns(rleval.RlevalWarning, match=f"{bucket.url}/team/ cannot be listed"):
        assert rleval.load_policy(url).model.statistics
    bucket.server.fault = lambda _, path: "list-type" in path and (403, "AccessDenied")
    (found,) = select(source=url)
    assert found.digest is None
    with pytest.raises(rleval.InputError, match=f"The folder of {url} cannot be listed"):
        loading.load(found.policy)
    monkeypatch.setattr(mirror, "_views", {})  # As in the process that resumes a run.
    with pytest.raises(rleval.InputError, match="cannot be listed"):
        loading.load(found.policy)


@pytest.fixture
def web(tmp_path):
    class Guarded(http.server.SimpleHTTPRequestHandler):
        def send_head(self):
            is_known = (
                self.headers["Authorization"] == "Basic bWU6aHVudGVyMjI=" and "sig=a%2Fb-1234" in self.path
            )
            return super().send_head() if is_known else self.send_error(403)

        def log_message(self, *_):
            pass

    shutil.copytree(NORMALIZED, tmp_path / "www")
    handler = functools.partial(Guarded, directory=tmp_path / "www")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_credentials_in_a_url_are_used_and_never_shown(bucket, web, select, tmp_path):
    def url(name, host=web, password="hunter22"):
        return f"http://me:{password}@{host}/{name}?sig=a%2Fb-1234"

    (tmp_path / "www/log.csv").write_bytes(LOG)
    assert rleval.read_dataset(url("log.csv")).origin.source == f"http://{web}/log.csv"
    for number in "12":  # The server's clock cannot tell these apart.
        (tmp_path / "www/a.txt").write_text(number)
        assert amount(url("a.txt")) == int(number)
    policy = {"source": url("model.zip"), "normalization": url("vecnormalize.pkl")}
    (found,) = select(**policy)
    assert (found.origin, found.digest) == (f"http://{web}/model.zip", select(source=NORMALIZED)[0].digest)
    config = rleval.Config(policies=[policy], ope={"dataset": [url("log.csv")]})
    shown = [config.to_yaml(), repr(found)]
    for source, words in {
        url("model.zip"): "cannot be listed",
        url("absent.zip"): "does not exist",
        url("model.zip", password="hunter23"): r"refuses .* \(HTTP 403\)",
        url("model.zip", host=f"127.0.0.1:{free_port()}"): "after 3 tries",
    }.items():
        with pytest.raises(rleval.RlevalError, match=words) as raised:
            rleval.load_policy(source)
        shown += traceback.format_exception(raised.value.with_traceback(None))
    shown += [f"{path}{path.read_bytes()}" for path in files.held_in(tmp_path / "home")]
    assert [text for text in shown if "hunter2" in text or "b-1234" in text] == []
