"""Writes made.tar.xz and names.json with the first release of rleval. Run it in a clone, in rleval's venv.

The archive holds
- champions/: a home with a champion of each kind, their sources and their run records
- evaluating/, matching/, registered/, crowned/: a home each, whose second night was killed at that point
- pickles/: policies of each class of model, each with a dataset of what it did
- programs/: the release's examples and its flow, with the figures that they gave

Everything is written under a neutral path, since stores, configs and pickles name where they lie.
"""

import io
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path

COMMIT = "dc9e746"
SAMPLE, RELEASE, SCRATCH = (Path(f"/tmp/rleval-{name}") for name in ("sample", "release", "scratch"))
HERE = Path(__file__).resolve().parent
DATA = RELEASE / "tests/data"
MOMENTS = ("evaluating", "matching", "registered", "crowned")
EXAMPLES = ("custom_evaluation", "custom_storage", "custom_trainer")
CARTPOLE = {"id": "CartPole-v1", "max_episode_steps": 20}


def write_json(path, content):
    Path(path).write_text(json.dumps(content, indent=1))


def night(name, **settings):
    from rleval.flows import pipeline

    write_json(f"{name}.yaml", {"name": name, **settings})
    return pipeline(f"{name}.yaml")


def champions():
    import gymnasium
    import mlflow.pyfunc
    import numpy as np
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    import rleval

    small = {"policy_kwargs": {"net_arch": [4]}, "n_steps": 64, "learning_rate": 0.02, "seed": 0}
    PPO("MlpPolicy", "CartPole-v1", **small).learn(256).save("plain/model.zip")
    normalized = VecNormalize(DummyVecEnv([lambda: gymnasium.make("CartPole-v1")]))
    PPO("MlpPolicy", normalized, **small).learn(256).save("normalized/model.zip")
    normalized.save("normalized/vecnormalize.pkl")
    for suffix in ("onnx", "pt2"):
        shutil.copy(DATA / f"exported/ppo_cartpole/actor.{suffix}", ".")
    shutil.copytree(DATA / "rllib_checkpoint/ppo_cartpole/default_policy", "default_policy")
    sources = {
        "sb3": "plain/model.zip",
        "sb3_normalized": "normalized/model.zip",
        "onnx": {"source": "actor.onnx", "output": "logits"},
        "torch_program": {"source": "actor.pt2", "output": "logits"},
        "rllib": "default_policy",
        "function": {"source": "mine:lean", "output": "probs"},
        "class": "mine:Leaner",
        "live_network": {"source": "mine:network", "output": "logits"},
        "live_sb3": "mine:agent",
    }
    nights = {name: {"policies": [source]} for name, source in sources.items()}
    nights["offline_dqn"] = {
        "collect": {"policy": sources["function"], "duration": 20},
        "train": {"algorithm": "offline_dqn", "timesteps": 200, "checkpoints": 1},
    }
    nights["offline_dqn"]["train"]["hyperparameters"] = {"hidden": [8]}
    observations = np.random.default_rng(0).normal(0, 0.3, (16, 4)).astype(np.float32)
    expected = {"observations": observations.tolist(), "champions": {}}
    for name, settings in nights.items():
        common = {"env": CARTPOLE, "evaluate": {"duration": 4}, "gate": {"max_episodes": 8}}
        assert night(name, **common, **settings).outcome == "first"
        policy = rleval.load_policy(uri := f"models:/{name}@champion")
        played = rleval.collect(policy, CARTPOLE, duration=2, mode="sample")
        mlflow.set_tracking_uri(f"sqlite:///{Path('.rleval/mlflow.db').resolve()}")
        expected["champions"][name] = {
            "actions": np.concatenate([each.actions for each in played]).tolist(),
            "logp": np.concatenate([each.action_logp for each in played]).tolist(),
            "served": mlflow.pyfunc.load_model(uri).predict(observations).tolist(),
        }
    expected["nights"] = [walk_night({"weak": 0.1}).to_json(), walk_night({"good": 0.7}).to_json()]
    write_json("expected.json", expected)
    shutil.rmtree(".rleval/runs")  # As `rleval clean` does.


def walk_night(shares):
    """New checkpoints that take the paying action this often."""
    import numpy as np

    import rleval
    from rleval.policies import pickled

    for name, share in shares.items():
        row = np.array([1 - share, share])
        policy = rleval.load_policy(lambda batch, row=row: np.tile(row, (len(batch), 1)), output="probs")
        pickled.save(policy, Path(f"{name}.policy"))
    return night(
        "walk",
        env="mine:Walk",
        policies=[{"source": "*.policy", "select": "new"}],
        evaluate={"duration": 8, "mode": "sample"},
        gate={"max_episodes": 16},
        execution={"block_size": 4},
    )


def killed(moment):
    import mine

    from rleval.tracking import registry

    assert walk_night({"weak": 0.1}).outcome == "first"
    # Each checkpoint starts 9 episodes, and the champion's probe 11.
    owner, name, calls = {
        "evaluating": (mine.Walk, "reset", 9 + 7),
        "matching": (mine.Walk, "reset", 18 + 11 + 12),
        "registered": (registry, "register", 1),
        "crowned": (registry, "crown", 1),
    }[moment]
    original, results = getattr(owner, name), []

    def fatal(*arguments, **keywords):
        results.append(original(*arguments, **keywords))
        if len(results) == calls:
            os.kill(os.getpid(), signal.SIGKILL)
        return results[-1]

    setattr(owner, name, fatal)
    walk_night({"good": 0.7, "great": 0.95})


def pickles():
    import numpy as np
    import pandas as pd
    import sb3_contrib
    import stable_baselines3 as sb3
    import torch
    from gymnasium.spaces import Box, Dict, Discrete
    from mine import Noise
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    import rleval
    from rleval import spaces, trees
    from rleval.policies import pickled

    vector, torques, choice = Box(-1, 1, (4,)), Box(-2, 2, (2,)), Discrete(2)

    def keep(name, source, observed=vector, acted=choice, **options):
        policy = rleval.load_policy(source, **options)
        pickled.save(policy, Path(f"{name}.policy"))
        observed, acted = policy.observation_space or observed, policy.action_space or acted
        rleval.collect(policy, lambda: Noise(observed, acted), duration=2, mode="sample").save(name)

    def agent(algorithm, env, policy="MlpPolicy", **layers):
        return algorithm(policy, env, policy_kwargs={"net_arch": [4], **layers}, seed=0)

    keep("sb3_gaussian", agent(sb3.PPO, Noise(vector, torques)))
    keep("sb3_squashed", agent(sb3.SAC, Noise(vector, torques)))
    keep("sb3_deterministic", agent(sb3.TD3, Noise(vector, torques)))
    keep("sb3_masked", agent(sb3_contrib.MaskablePPO, Noise(vector, choice)))
    keep(
        "sb3_lstm",
        agent(sb3_contrib.RecurrentPPO, Noise(vector, choice), "MlpLstmPolicy", lstm_hidden_size=3),
    )
    normalized = VecNormalize(DummyVecEnv([lambda: Noise(Dict(a=vector, b=torques), choice)]))
    keep("sb3_normalized", agent(sb3.A2C, normalized, "MultiInputPolicy").learn(20))
    agent(sb3.PPO, Noise(vector, choice), activation_fn=torch.nn.ELU).save(SCRATCH / "elu.zip")
    keep("sb3_torch", SCRATCH / "elu.zip")
    for suffix in ("onnx", "pt2"):
        keep(suffix, DATA / f"exported/ppo_cartpole/actor.{suffix}", output="logits")
    unbatched = torch.export.export(torch.nn.Linear(4, 2), (torch.zeros(4),))
    for node in unbatched.graph.nodes:
        node.meta.pop("stack_trace", None)  # It names torch's files.
    torch.export.save(unbatched, SCRATCH / "unbatched.pt2")
    keep("pt2_unbatched", SCRATCH / "unbatched.pt2", output="logits")
    shutil.unpack_archive(DATA / "rllib_checkpoint/made.tar.xz", SCRATCH, filter="data")
    for name in ("dqn", "ppo_filtered", "ppo_flattened", "ppo_image", "ppo_lstm", "sac"):
        keep(f"rllib_{name}", SCRATCH / name)
    keep("q_network", DATA / "formats/q_network_v1.pt")

    class Counter(torch.nn.Module):
        def initial_state(self):
            return np.zeros(2, np.float32)

        def forward(self, observations, state):
            return state + observations[:, :2], state + observations[:, 2:]

    keep("recurrent_network", Counter(), output="logits")
    inner = rleval.load_policy(agent(sb3.DQN, Noise(vector, choice)))
    keep(
        "our_helpers",
        lambda batch: inner.model(trees.apply(np.tanh, spaces.features(vector, batch))),
        output="q_values",
    )

    # The spaces of a table with categories get into a pickle, and into a zip.
    table = pd.DataFrame({"obs_0": [0.5, 1.5, -1.0], "action": ["tea", "jam", "tea"], "reward": 1.0})
    table.to_csv(SCRATCH / "log.csv", index=False)
    named = rleval.read_dataset(SCRATCH / "log.csv").action_space
    agent(sb3.PPO, Noise(vector, named)).save("named_actions.zip")
    keep("named_actions", "named_actions.zip")


def programs():
    from rleval.flows import pipeline

    shutil.copy(RELEASE / "flows/stages.py", ".")
    text = (RELEASE / "docs/runs.md").read_text()
    Path("own_flow.py").write_text(text.partition("## From Python")[2].split("```")[1].removeprefix("python"))
    os.environ["RLEVAL_HOME"] = str(SCRATCH / "home")
    for name in EXAMPLES:
        shutil.copytree(RELEASE / "examples" / name, name)
        checkpoints = pipeline(f"{name}/rleval.yaml").to_json()["checkpoints"]
        write_json(f"{name}/expected.json", checkpoints)


def step(name):
    """In a process of its own, with only the release and the installed packages on the import path."""
    (folder := SAMPLE / name).mkdir(parents=True)
    shutil.copy(HERE / "mine.py", folder)
    installed = [entry for entry in sys.path if entry.startswith((sys.prefix, sys.base_prefix))]
    call = f"killed({name!r})" if name in MOMENTS else f"{name}()"
    script = (
        f"import sys; sys.path[:] = {[str(folder), str(RELEASE), *installed]!r}\n"
        "found = {'__file__': '', '__name__': 'make'}\n"
        "exec(compile(sys.stdin.read(), 'make.py', 'exec'), found)\n"
        f"exec({call!r}, found)"
    )
    env = os.environ | {"PREFECT_HOME": str(SCRATCH), "PYTHONDONTWRITEBYTECODE": "1", "LOGNAME": "user"}
    env = {
        key: value for key, value in env.items() if not key.startswith(("RLEVAL_", "MLFLOW_", "PYTHONPATH"))
    }
    done = subprocess.run(
        [sys.executable, "-c", script],
        input=Path(__file__).read_bytes(),
        cwd=folder,
        env=env | {"PYTHONPATH": str(RELEASE)},
    )
    assert done.returncode == (-signal.SIGKILL if name in MOMENTS else 0), name


def anonymous(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    for folder in (SAMPLE, RELEASE, SCRATCH):
        folder.mkdir()
    release = subprocess.check_output(["git", "archive", COMMIT], cwd=HERE.parents[2])
    with tarfile.open(fileobj=io.BytesIO(release)) as archive:
        archive.extractall(RELEASE, filter="data")
    for name in ("pickles", *MOMENTS, "champions", "programs"):
        step(name)
    pack()
    for folder in (SAMPLE, RELEASE, SCRATCH):
        shutil.rmtree(folder)


def pack():
    for path in SAMPLE.glob("*/.rleval/mlflow.db"):
        sqlite3.connect(path).execute("VACUUM").connection.close()
    with tarfile.open(HERE / "made.tar.xz", "w:xz", preset=9) as archive:
        archive.add(SAMPLE, ".", filter=anonymous)
    surface = [sys.executable, HERE.parents[1] / "released/surface.py"]
    listed = subprocess.check_output(surface, env=os.environ | {"PYTHONPATH": str(RELEASE)})
    (HERE / "names.json").write_bytes(listed)


if __name__ == "__main__":
    main()
