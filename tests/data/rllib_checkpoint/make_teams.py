"""Writes `teams.tar.xz`: RLlib checkpoints of PettingZoo envs, with what RLlib's env runner did with each.

Run it as `make.py` is run, with pettingzoo and mpe2 added.
"""

import json
import shutil
import tempfile
from pathlib import Path

import ray
import torch
from mpe2 import simple_adversary_v3, simple_speaker_listener_v4, simple_spread_v4
from pettingzoo.classic import rps_v2
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune import register_env

STEPS, SEED = 5, 7


class Watched(ParallelPettingZooEnv):
    """Every episode starts from one seed. It keeps the observations, the actions and the rewards."""

    episodes = ()

    def reset(self, *, seed=None, options=None):
        observations, infos = super().reset(seed=SEED, options=options)
        self.episodes = [*self.episodes, {"observations": [observations], "actions": [], "rewards": []}]
        return observations, infos

    def step(self, actions):
        observations, rewards, *rest = super().step(actions)
        for key, value in zip(self.episodes[-1], (observations, actions, rewards), strict=True):
            self.episodes[-1][key].append(dict(value))
        return observations, rewards, *rest


CASES = {
    "by_name": (simple_speaker_listener_v4, {}, ["speaker_0", "listener_0"], lambda agent: agent, None),
    "by_side": (
        simple_adversary_v3,
        {"continuous_actions": True},
        ["bad", "good"],
        lambda agent: "bad" if agent == "adversary_0" else "good",
        MeanStdFilter,
    ),
    "shared": (simple_spread_v4, {}, ["all"], lambda agent: "all", None),
    "shared_flattened": (rps_v2, {}, ["all"], lambda agent: "all", FlattenObservations),
}


def write(folder, env, kwargs, modules, module_of, connector):
    register_env(folder.name, lambda _: Watched(env.parallel_env(max_cycles=STEPS, **kwargs)))
    config = (
        PPOConfig()
        .environment(folder.name, disable_env_checking=True, clip_actions=True)
        .training(train_batch_size_per_learner=20, minibatch_size=10, num_epochs=1)
        .env_runners(num_env_runners=0)
        .debugging(seed=0)
        .rl_module(model_config=DefaultModelConfig(fcnet_hiddens=[6]))
        .multi_agent(policies=set(modules), policy_mapping_fn=lambda agent, *_, **__: module_of(agent))
    )
    if connector:
        config.env_runners(env_to_module_connector=lambda env, spaces, device: connector(multi_agent=True))
    algorithm = config.build_algo()
    algorithm.train()
    runner, trained = algorithm.env_runner, algorithm.learner_group._learner.module
    with torch.no_grad():
        for weights in (each for module in trained.values() for each in module.parameters()):
            weights += torch.randn_like(weights) / 2
    runner.set_state({"rl_module": trained.get_state(inference_only=True)})
    algorithm.save_checkpoint(str(folder))
    for piece in runner._env_to_module.connectors:
        piece._update_stats = False
    (episode,) = runner.sample(num_episodes=1, explore=False)
    played = runner.env.unwrapped.envs[0].unwrapped.episodes
    probe = [each for each in played if len(each["actions"]) == STEPS][-1] | {
        "action_dist_inputs": {
            agent: list(own.extra_model_outputs["action_dist_inputs"])
            for agent, own in episode.agent_episodes.items()
        }
    }
    (folder / "probe.json").write_text(json.dumps(probe, default=lambda value: value.tolist()))
    algorithm.stop()


if __name__ == "__main__":
    ray.init(num_cpus=1, include_dashboard=False)
    with tempfile.TemporaryDirectory() as scratch:
        for name, case in CASES.items():
            write(Path(scratch) / name, *case)
        shutil.make_archive("teams", "xztar", scratch)
