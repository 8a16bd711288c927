"""Infos that hold objects of the user's own, and a writer and a reader that keep them."""

from dataclasses import asdict, dataclass

import gymnasium
import numpy as np

import rleval


@dataclass
class Contact:
    side: str
    speed: float


class ReportContacts(gymnasium.Wrapper):
    """Puts a Contact into the info when CartPole's pole falls."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            info["contact"] = Contact("right" if observation[2] > 0 else "left", abs(float(observation[3])))
        return observation, reward, terminated, truncated, info


def write(dataset, path):
    """Any format will do. This one turns the objects into dicts and leaves the rest to rleval."""
    dataset.map_infos(_with_contact(asdict)).save(path)


def read(path):
    return rleval.read_dataset(path).map_infos(_with_contact(lambda fields: Contact(**fields)))


def _with_contact(convert):
    return lambda info: {key: convert(value) if key == "contact" else value for key, value in info.items()}


def impact(episode):
    contact = episode.infos[-1].get("contact")
    return contact.speed if contact else None


def coin(observations):
    return np.full((len(observations), 2), 0.5)
