"""The RL Zoo's published agents, each loaded by its folder's path alone, beside the Zoo's own table.

    python benchmarks/zoo.py rl-trained-agents --table rl-baselines3-zoo/benchmark.md

These are checkouts of DLR-RM/rl-trained-agents and DLR-RM/rl-baselines3-zoo. The envs need the extras
`box2d`, `mujoco` and `sb3-contrib`. Each miss is played again by Stable-Baselines3's own loop, on the same
env and seeds. If that agrees with rleval, the cause lies in the env or in the table.
"""

import argparse
import math
import re
import sys
import warnings
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import gymnasium
import numpy as np

import rleval

GROUPS = {
    "classic": "Acrobot|CartPole|Pendulum|(MountainCar|LunarLander)(Continuous)?",
    "bipedal": "BipedalWalker|BipedalWalkerHardcore",
    "mujoco": "Ant|HalfCheetah|Hopper|Humanoid|Swimmer|Walker2d",
}
ROUNDING = 0.0005  # Of the table's means.
SHARE_NEEDED = 0.95


@dataclass(frozen=True)
class Score:
    mean: float
    std: float
    episodes: int

    def errors_from(self, other: "Score") -> float:
        """The difference, in standard errors of the two means together."""
        error = math.sqrt(sum(each.std**2 / each.episodes for each in (self, other)))
        difference = self.mean - other.mean
        return 0.0 if abs(difference) <= ROUNDING else difference / error if error else math.inf


def published(table: Path) -> dict[tuple[str, str], Score]:
    rows = (
        [cell.strip() for cell in line.split("|")[1:-1]] for line in table.read_text("utf-8").splitlines()
    )
    return {
        (row[0], row[1]): Score(float(row[2]), float(row[3]), int(row[6]))
        for row in rows
        if len(row) == 7 and row[6].isdigit()
    }


def library_model(folder: Path, algorithm: str, env):
    import sb3_contrib
    import stable_baselines3

    replaced = dict.fromkeys(
        ["learning_rate", "lr_schedule", "clip_range", "delta_std_schedule"], lambda _: 0.0
    )
    replaced |= {
        "observation_space": env.observation_space,
        "action_space": env.action_space,
        "buffer_size": 1,
    }
    kind = getattr(stable_baselines3, algorithm.upper(), None) or getattr(sb3_contrib, algorithm.upper())
    return kind.load(folder / f"{folder.name.rpartition('_')[0]}.zip", custom_objects=replaced, device="cpu")


def by_the_library(folder: Path, algorithm: str, policy: rleval.Policy, seeds: list[int]) -> float:
    """Only the env's id and kwargs, and the reading of gym's pickles, are rleval's."""
    from sb3_contrib.common.wrappers import TimeFeatureWrapper
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor
    from stable_baselines3.common.vec_env import DummyVecEnv

    from rleval.policies.sb3 import pickles

    name = folder.name.rpartition("_")[0]
    single = Monitor(gymnasium.make(policy.env.id, **policy.env.kwargs))
    if "TimeFeatureWrapper" in (folder / name / "config.yml").read_text(
        "utf-8"
    ):  # The only one in these groups.
        single = TimeFeatureWrapper(single)
    env = DummyVecEnv([lambda: single])
    if (file := folder / name / "vecnormalize.pkl").exists():
        statistics = pickles.load(file.read_bytes())
        statistics.set_venv(env)
        env, statistics.training = statistics, False
    model, returns = library_model(folder, algorithm, env), []
    with closing(env):
        for seed in seeds:
            env.seed(seed)
            returns.append(evaluate_policy(model, env, 1)[0])
    return float(np.mean(returns))


def is_near(folder: Path, algorithm: str, theirs: Score, episodes: int) -> bool:
    policy = rleval.load_policy(folder)
    table = rleval.evaluate(policy, duration=episodes, keep=[]).episodes
    ours = Score(table["return"].mean(), table["return"].std(), len(table))
    errors = ours.errors_from(theirs)
    again = by_the_library(folder, algorithm, policy, table["seed"].tolist()) if abs(errors) > 3 else None
    print(
        f"{policy.env.id.rpartition(':')[2]:26} {ours.mean:9.1f} {theirs.mean:9.1f} {errors:7.1f}"
        + ("" if again is None else f" {again:9.1f}  miss")
    )
    return again is None


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path, help="a checkout of rl-trained-agents")
    parser.add_argument(
        "--table", type=Path, help="benchmark.md; by default of the Zoo around or beside PATH"
    )
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--episodes", type=int, default=100)
    options = parser.parse_args()
    above = options.path.resolve().parent
    places = (
        [options.table]
        if options.table
        else [above / "benchmark.md", above / "rl-baselines3-zoo/benchmark.md"]
    )
    if not (found := [each for each in places if each.is_file()]):
        parser.error(f"{places[-1]} does not exist. Name the Zoo's benchmark.md as --table.")
    if not any(options.path.glob("*/*/*.zip")):
        parser.error(f"{options.path} holds no ALGORITHM/RUN/ENV.zip.")
    scores, passed = published(found[0]), True
    warnings.simplefilter("ignore")  # Of retired ids. The table shows what was played.
    for group in options.groups:
        print(f"\n{group:33} {'played':26} {'rleval':>9} {'Zoo':>9} {'errors':>7} {'SB3':>9}")
        agents, outcomes = 0, []
        for folder in sorted(options.path.glob("*/*_*")):
            algorithm, env = folder.parent.name, folder.name.rpartition("_")[0]
            if not re.fullmatch(rf"({GROUPS[group]})-v\d+", env) or not (folder / f"{env}.zip").exists():
                continue
            agents += 1
            print(f"{algorithm:6} {env:26} ", end="", flush=True)
            try:
                if (algorithm, env) not in scores:
                    raise rleval.InputError("it is not in the table")
                outcomes.append(is_near(folder, algorithm, scores[algorithm, env], options.episodes))
            except rleval.RlevalError as error:
                print(f"failed: {error}")
        print(
            f"{len(outcomes)} of {agents} were played, and {sum(outcomes)} lie within three standard errors."
        )
        if group == "classic":
            passed = len(outcomes) == agents and sum(outcomes) >= SHARE_NEEDED * agents
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
