"""RLlib's side of speed.py: its evaluation of the same network. It runs in RLlib's own venv."""

import json
import sys
import time

import numpy as np
import ray
import ray._private.node
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.core.rl_module.default_model_config import DefaultModelConfig


def speed(weights, episodes, envs):
    algorithm = (
        PPOConfig()
        .environment("CartPole-v1")
        .env_runners(num_env_runners=0, num_envs_per_env_runner=envs)
        .rl_module(
            model_config=DefaultModelConfig(
                fcnet_hiddens=[64, 64], fcnet_activation="tanh", vf_share_layers=False
            )
        )
        .evaluation(evaluation_interval=1, evaluation_duration=episodes, evaluation_config={"explore": False})
        .debugging(seed=0)
        .build_algo()
    )
    module = algorithm.learner_group._learner.module["default_policy"]
    layers = [*module.encoder.actor_encoder.parameters(), *module.pi.parameters()]
    with torch.no_grad():
        for layer, values in zip(layers, weights, strict=True):
            layer.copy_(torch.as_tensor(values))
    start = time.process_time()
    played = algorithm.evaluate()["env_runners"]
    seconds = time.process_time() - start
    algorithm.stop()
    return {"rate": played["num_env_steps_sampled"] / seconds, "length": float(played["episode_len_mean"])}


def main(weights_file, episodes):
    torch.set_num_threads(1)
    # Even with the dashboard off, its process would ask cloud metadata services where it is running.
    ray._private.node.Node.start_api_server = lambda *_, **__: None
    ray.init(num_cpus=1, include_dashboard=False)
    weights = list(np.load(weights_file).values())
    results = [speed(weights, int(episodes), envs) | {"envs": envs} for envs in (16, 64)]
    ray.shutdown()
    print(json.dumps(max(results, key=lambda each: each["rate"])))


if __name__ == "__main__":
    main(*sys.argv[1:])
