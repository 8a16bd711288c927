"""A metric function, a hook and an evaluation function for Pendulum."""

import numpy as np


def swing_up(observations):
    """Pump energy in until the pendulum is near the top, then hold it there."""
    cos, sin, speed = observations.T
    hold = -10 * np.arctan2(sin, cos) - 2 * speed
    pump = -0.5 * speed * (speed**2 / 2 + 15 * (cos - 1))
    return np.where(cos > 0.9, hold, pump)[:, None]


def effort(episode):
    return np.abs(episode.actions).mean()


class TimeToTop:
    def on_episode_step(self, episode):
        if episode.observation[0] > 0.99:
            episode.user_data.setdefault("arrived", episode.length)

    def on_episode_end(self, episode):
        episode.metrics["steps_to_top"] = episode.user_data.get("arrived")  # None counts as missing.

    def on_result(self, result):
        return {"worst_tenth": result.episodes["return"].quantile(0.1)}


def under_stronger_gravity(context):
    gravity = context.config.env.kwargs["g"]
    heavier = context.evaluate(env={"kwargs": {"g": 1.2 * gravity}})
    lost = context.result.episodes["return"] - heavier.episodes["return"]  # The same seeds, so they pair up.
    return {"gravity": gravity, "return_lost": lost.mean()}
