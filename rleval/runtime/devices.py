"""Where torch computes."""

import torch

from rleval.runtime import notices


def torch_device(name: str) -> torch.device:
    """A GPU that is asked for and absent costs a warning, so that one config serves every machine."""
    present = {"cuda": torch.cuda.is_available(), "mps": torch.backends.mps.is_available(), "cpu": True}
    if name == "auto":
        return torch.device(next(each for each, is_there in present.items() if is_there))
    if not present[name]:
        notices.warn(f"device: this machine has no {name} device, so the CPU is used.")
        return torch.device("cpu")
    return torch.device(name)
