"""The envs and the policy that the speed and memory benchmarks share."""

import gymnasium
import numpy as np
from gymnasium.envs.classic_control.cartpole import CartPoleEnv, CartPoleVectorEnv
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode


def _new_model():
    from stable_baselines3 import PPO

    return PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu")


def falling_model():
    """A 64x64 network that always pushes left, and so drops the pole at once."""
    model = _new_model()
    model.policy.action_net.bias.data[0] = 10
    return model


def trained_model():
    """A 64x64 network whose greedy episodes last some 300 steps."""
    return _new_model().learn(4096)


def save_weights(model, path):
    """The actor's layers in order, for RLlib's side to load."""
    layers = [*model.policy.mlp_extractor.policy_net.parameters(), *model.policy.action_net.parameters()]
    np.savez(path, *(layer.detach().numpy() for layer in layers))


class RichCartPole(CartPoleEnv):
    """Its infos are like a robot simulator's: Python and numpy numbers, text, an array and a nested dict."""

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        info = {
            "x_position": self.state[0],
            "x_velocity": self.state[1],
            "cost": 0.1 * float(action),
            "is_upright": bool(abs(self.state[2]) < 0.1),
            "phase": "balance",
            "joints": self.state[2:],
            "rewards": {"alive": reward, "control": -0.1},
        }
        return observation, reward, terminated, truncated, info


class _ResetsWhenTold(CartPoleVectorEnv):
    def reset(self, *, seed=None, options=None):
        if not options:
            return super().reset(seed=seed)
        mask = options["reset_mask"]
        self.state[:, mask] = self.np_random.uniform(self.low, self.high, (4, mask.sum()))
        self.steps[mask], self.prev_done[mask] = 0, False
        return self.state.T.astype(np.float32), {}


class DisabledCartPoles(_ResetsWhenTold):
    metadata = {"autoreset_mode": AutoresetMode.DISABLED}  # noqa: RUF012


class SameStepCartPoles(_ResetsWhenTold):
    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def step(self, action):
        observations, rewards, terminated, truncated, info = super().step(action)
        if (ended := terminated | truncated).any():
            info = {"final_obs": observations, "_final_obs": ended, "final_info": {}, "_final_info": ended}
            observations = self.reset(options={"reset_mask": ended})[0]
        return observations, rewards, terminated, truncated, info


class Camera(gymnasium.Env):
    """Frames of noise, which no compression shrinks."""

    observation_space, action_space = Box(0, 255, (84, 84, 4), np.uint8), Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.frame(), {}

    def step(self, action):
        return self.frame(), float(action), False, False, {}

    def frame(self):
        return np.frombuffer(self.np_random.bytes(84 * 84 * 4), np.uint8).reshape(84, 84, 4)


gymnasium.register("RichCartPole-v1", RichCartPole, max_episode_steps=500)
gymnasium.register("SameStepCartPole-v1", vector_entry_point=SameStepCartPoles, max_episode_steps=500)
gymnasium.register("DisabledCartPole-v1", vector_entry_point=DisabledCartPoles, max_episode_steps=500)
gymnasium.register("Camera-v0", Camera, max_episode_steps=500)
