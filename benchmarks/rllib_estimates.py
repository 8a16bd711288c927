"""RLlib's side of ope_speed.py: its estimators on the same network and log. It runs in RLlib's own venv."""

import json
import sys
import time

import gymnasium
import numpy as np
import torch
from ray.rllib.algorithms.ppo import PPOConfig
from ray.rllib.algorithms.ppo.ppo_torch_policy import PPOTorchPolicy
from ray.rllib.offline.estimators import DirectMethod, ImportanceSampling
from ray.rllib.policy.sample_batch import SampleBatch

TUNED = {"n_iters": 300, "minibatch_size": 4096, "lr": 0.003}


def policy_with(weights):
    config = PPOConfig().api_stack(
        enable_rl_module_and_learner=False, enable_env_runner_and_connector_v2=False
    )
    config.model |= {"fcnet_hiddens": [64, 64], "fcnet_activation": "tanh", "vf_share_layers": False}
    env = gymnasium.make("CartPole-v1")
    policy = PPOTorchPolicy(env.observation_space, env.action_space, config.to_dict())
    layers = [*policy.model._hidden_layers.parameters(), *policy.model._logits.parameters()]
    with torch.no_grad():
        for layer, values in zip(layers, weights, strict=True):
            layer.copy_(torch.as_tensor(values))
    return policy


def main(method, weights_file, log_file):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    policy, batch = policy_with(list(np.load(weights_file).values())), SampleBatch(dict(np.load(log_file)))
    start = time.process_time()
    if method == "is":
        estimator = ImportanceSampling(policy, gamma=0.99)
    else:
        estimator = DirectMethod(policy, gamma=0.99, q_model_config=dict(TUNED))
        estimator.train(batch)
    value = float(estimator.estimate(batch)["v_target"])
    print(json.dumps({"seconds": time.process_time() - start, "value": value}))


if __name__ == "__main__":
    main(*sys.argv[1:])
