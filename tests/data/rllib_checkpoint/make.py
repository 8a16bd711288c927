"""Writes `made.tar.xz`: RLlib checkpoints, each with what RLlib's own env runner did with it.

Run it with ray[rllib] and msgpack-numpy in a venv of their own, with no route to the network, and as
`python - < make.py`, so that no path gets into the pickles.
"""

import json
import shutil
import tempfile
from pathlib import Path

import gymnasium
import numpy as np
import ray
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple
from ray.rllib.algorithms.appo import APPOConfig
from ray.rllib.algorithms.bc import BCConfig
from ray.rllib.algorithms.dqn import DQNConfig
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module import DefaultPPOTorchRLModule
from ray.rllib.algorithms.sac import SACConfig
from ray.rllib.algorithms.tqc import TQCConfig
from ray.rllib.connectors.env_to_module import FlattenObservations, MeanStdFilter, PrevActionsPrevRewards
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.multi_agent_env import MultiAgentEnv

VECTOR, TORQUES = Box(-2, 2, (3,)), Box(np.float32([0, -3]), np.float32([10, 1]))
NESTED = Dict(
    [("z", Box(5, 9, (2,))), ("a", Tuple([Discrete(3), MultiDiscrete([2, 3])])), ("id", Discrete(2))]
)


class Noise(gymnasium.Env):
    """Random observations. It keeps them, and the actions that it gets."""

    def __init__(self, config):
        self.observation_space, self.action_space = config["observed"], config["acted"]
        self.episodes = []

    def reset(self, *, seed=None, options=None):
        self.episodes.append({"observations": [self.observation_space.sample()], "actions": []})
        return self.episodes[-1]["observations"][0], {}

    def step(self, action):
        episode = self.episodes[-1]
        episode["actions"].append(action)
        episode["observations"].append(self.observation_space.sample())
        return episode["observations"][-1], 1.0, len(episode["actions"]) == 6, False, {}


class Pair(MultiAgentEnv):
    def __init__(self, config):
        super().__init__()
        self.agents = self.possible_agents = [0, 1]
        self.observation_spaces = dict.fromkeys(self.agents, config["observed"])
        self.action_spaces = dict.fromkeys(self.agents, config["acted"])

    def reset(self, *, seed=None, options=None):
        return {agent: space.sample() for agent, space in self.observation_spaces.items()}, {}

    def step(self, actions):
        return self.reset()[0], dict.fromkeys(self.agents, 0.0), {"__all__": True}, {"__all__": False}, {}


class MyModule(DefaultPPOTorchRLModule):
    pass


def configured(config, observed=VECTOR, acted=TORQUES, connectors=None, **model):
    config = config.environment(Noise, env_config={"observed": observed, "acted": acted})
    config = config.env_runners(num_env_runners=0).learners(num_learners=0).debugging(seed=0)
    if connectors:
        config = config.env_runners(env_to_module_connector=lambda env, spaces, device: connectors())
    return config.rl_module(model_config=DefaultModelConfig(**{"fcnet_hiddens": [6, 5]} | model))


def ppo():
    return PPOConfig().training(train_batch_size_per_learner=24, minibatch_size=12, num_epochs=1)


CASES = {
    "ppo_deep": configured(
        ppo(),
        acted=MultiDiscrete([3, 2]),
        fcnet_activation="swish",
        fcnet_use_layernorm=True,
        head_fcnet_hiddens=[4],
        head_fcnet_activation="LeakyReLU",
        vf_share_layers=False,
    ),
    "ppo_free_std": configured(ppo(), free_log_std=True, log_std_clip_param=0.1, fcnet_activation="relu"),
    "ppo_unscaled": configured(ppo(), fcnet_activation="linear").environment(
        normalize_actions=False, clip_actions=True
    ),
    "ppo_lstm": configured(ppo(), use_lstm=True, lstm_cell_size=4, max_seq_len=3),
    "ppo_image": configured(
        ppo(), Box(-1, 1, (7, 6, 2)), Discrete(4), conv_filters=[[3, [4, 3], 2], [4, 2, 1, "valid"]]
    ),
    "ppo_default_filters": configured(ppo(), Box(-1, 1, (10, 10, 1)), Discrete(4)),
    "ppo_flattened": configured(ppo(), NESTED, connectors=lambda: [FlattenObservations(), MeanStdFilter()]),
    "ppo_filtered": configured(ppo(), Box(5, 9, (3,)), connectors=lambda: MeanStdFilter(clip_by_value=1.0)),
    "ppo_remote": configured(ppo(), Box(5, 9, (3,)), connectors=MeanStdFilter).env_runners(
        num_env_runners=1, create_local_env_runner=False
    ),
    "ppo_filtered_parts": configured(
        ppo(),
        NESTED,
        connectors=lambda: [
            FlattenObservations(NESTED, TORQUES, keys_to_remove=["id"]),
            MeanStdFilter(de_std_to_one=False),
        ],
    ),
    "ppo_one_hot": configured(ppo(), Discrete(5), Discrete(3), connectors=FlattenObservations),
    "ppo_msgpack": configured(ppo()).experimental(_use_msgpack_checkpoints=True),
    "appo": configured(APPOConfig(), acted=Discrete(3)),
    "dqn": configured(DQNConfig(), acted=Discrete(3), head_fcnet_hiddens=[4]),
    "dqn_atoms": configured(DQNConfig().training(num_atoms=5, v_max=3.0), acted=Discrete(3)),
    "sac": configured(SACConfig(), fusionnet_hiddens=[4]),
    "tqc": configured(TQCConfig(), fusionnet_hiddens=[4]),
    "sac_discrete": configured(SACConfig(), acted=Discrete(3)),
    "custom_module": configured(ppo()).rl_module(rl_module_spec=RLModuleSpec(module_class=MyModule)),
    "custom_connector": configured(
        ppo(),
        acted=Discrete(2),
        connectors=lambda: [PrevActionsPrevRewards(n_prev_rewards=1), FlattenObservations()],
    ),
    "two_agents": configured(ppo(), acted=Discrete(3))
    .environment(Pair)
    .multi_agent(
        policies={"left", "right"}, policy_mapping_fn=lambda agent, *_, **__: ["left", "right"][agent]
    ),
}


def shaken(module):
    with torch.no_grad():
        for weights in module.parameters():
            weights += torch.randn_like(weights) / max(weights[0].numel(), 4) ** 0.5
    return module


def write_probe(folder, **content):
    (folder / "probe.json").write_text(json.dumps(content, default=lambda value: value.tolist()))


def write(folder, config):
    algorithm = config.build_algo()
    if folder.name.startswith(("ppo_flattened", "ppo_filtered", "ppo_remote")):
        algorithm.train()
    if (runner := algorithm.env_runner) is None:
        algorithm.save_checkpoint(str(folder))
        return algorithm.stop()
    modules = algorithm.learner_group._learner.module
    for module in modules.values():
        shaken(module)
    runner.set_state({"rl_module": modules.get_state(inference_only=True)})
    algorithm.save_checkpoint(str(folder))
    if not config.is_multi_agent:
        for connector in runner._env_to_module.connectors:
            connector._update_stats = False
        sampled = runner.sample(num_episodes=3, explore=False)
        played = [
            each for each in runner.env.unwrapped.envs[0].unwrapped.episodes if len(each["actions"]) == 6
        ]
        outputs = [each.extra_model_outputs.get("action_dist_inputs") for each in sampled]
        extra = {"action_dist_inputs": [list(each) for each in outputs]} if outputs[0] else {}
        if folder.name.startswith("dqn"):
            seen = torch.tensor(np.array([each["observations"][:-1] for each in played[-3:]]))
            extra = {"q_values": [module.compute_q_values({"obs": each})["qf_preds"] for each in seen]}
        write_probe(folder, episodes=played[-3:], **extra)
    return algorithm.stop()


def write_cloning(folder):
    spec = BCConfig().get_default_rl_module_spec()
    spec.observation_space, spec.action_space, spec.model_config = VECTOR, Discrete(3), {"fcnet_hiddens": [4]}
    module, seen = shaken(spec.build()), np.array([VECTOR.sample() for _ in range(7)])
    module.save_to_path(folder)
    logits = module.forward_inference({"obs": torch.tensor(seen[:-1])})["action_dist_inputs"]
    write_probe(
        folder, episodes=[{"observations": seen, "actions": logits.argmax(1)}], action_dist_inputs=[logits]
    )


if __name__ == "__main__":
    ray.init(num_cpus=2, include_dashboard=False)
    with tempfile.TemporaryDirectory() as scratch:
        for name, config in CASES.items():
            write(Path(scratch) / name, config)
        write_cloning(Path(scratch) / "bc")
        shutil.make_archive("made", "xztar", scratch)
