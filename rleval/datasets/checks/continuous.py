"""Whether the densities logged for continuous actions are those that the actions were drawn with.

For any density g that does not depend on the action taken, g(a) / p(a) has a mean of at most 1, and of just 1
where the behaviour policy might take any action that g would. Here g is a Gaussian, fitted to the other half
of the log and cut to the range of the logged actions.
"""

from collections.abc import Iterator

import numpy as np
from gymnasium.spaces import Box
from scipy import special

from rleval.datasets.checks import e_values
from rleval.datasets.checks.e_values import SLACK
from rleval.datasets.checks.sample import Predictor, Sample
from rleval.spaces import Space
from rleval.spaces.trees import Array

ADVICE = (
    "Log the density of the whole action in its logged units, with the slope of any tanh or rescaling, or "
    "set `behaviour: fit`."
)

_MIN_STEPS = 60
_MAX_CELLS = 8000
_WIDTHS = (1.0, 0.5, 1.6)
_QUANTILES = (0.1, 0.3, 0.7, 0.9)


def clipping(sample: Sample, space: Space | None) -> str | None:
    """With no bounds known, many actions at the very end of the logged range show them."""
    if sample.point_mass is not None:
        return None
    if isinstance(space, Box) and space.is_bounded():
        actions = sample.actions.astype(space.dtype)
        clipped = ((actions == space.low.ravel()) | (actions == space.high.ravel())).any(axis=1)
    else:
        clipped = np.any([_piled_up(column) for column in sample.actions.T], axis=0)
    if clipped.sum() <= max(1, 0.01 * len(sample.lengths)):
        return None
    return (
        f"{clipped.mean():.1%} of the logged actions lie on a bound, so they were clipped, and their "
        "density is not that of the logged action. Log the draw from before clipping, or set "
        "`behaviour: fit`."
    )


def _piled_up(column: Array) -> Array:
    values, counts = np.unique(column, return_counts=True)
    if len(values) < 10:
        return np.zeros(len(column), bool)
    return np.isin(column, values[[0, -1]][counts[[0, -1]] > 5 + 4 * counts[1:-1].max()])


def contradictions(sample: Sample) -> Iterator[str]:
    assert sample.logp is not None
    actions = sample.actions[:, np.ptp(sample.actions, axis=0) > 0]
    if len(sample) < _MIN_STEPS or actions.shape != sample.actions.shape:
        return
    low, high = actions.min(axis=0), actions.max(axis=0)
    actions, logp = (actions - low) / (high - low), sample.logp + np.log(high - low).sum()
    predicted = Predictor(sample, with_last_action=True)
    mean = predicted(actions).clip(0, 1)
    errors = np.abs(actions - mean)
    typical = errors.mean(axis=0) + 1e-9
    std = np.maximum(predicted(errors), 0.3 * typical) if len(sample) > 500 else typical
    std = np.broadcast_to(std * np.sqrt(np.pi / 2), mean.shape)
    ignores_state = sample.shows_all and sample.state_numbers.max() not in range(2, len(sample) // 4)
    ignores_state &= bool(
        (errors.mean(axis=0) > 0.98 * np.abs(actions - actions.mean(axis=0)).mean(axis=0)).all()
    )
    counts = ((actions > 0) & (actions < 1)).all(axis=1)
    if sample.point_mass is not None:
        counts &= ~sample.point_mass
    rows = np.random.default_rng(0).permutation(len(sample))[: max(_MAX_CELLS // actions.shape[1], 2000)]
    actions, mean, std = (np.ascontiguousarray(each[rows].T) for each in (actions, mean, std))
    logp, counts = logp[rows], counts[rows]

    fitted = [_log_density(actions, mean, std * width) for width in _WIDTHS]
    ratios = [np.exp(np.minimum(each - logp, 30)) * counts for each in fitted]
    for each in ratios:
        if e_values.rejects(each / SLACK - 1, len(_WIDTHS)):
            if not sample.logp.any():
                yield (
                    "each is 1, as for a deterministic policy, but a continuous action needs a density. Mark "
                    "such steps in a column `point_mass`."
                )
            yield f"they are too small for how close together the actions lie. {ADVICE}"
    if _too_small_in_a_bin(actions, mean, std, ratios[0]):
        yield f"in a part of the range, they are too small for how many actions lie there. {ADVICE}"
    if counts.mean() > 0.8:
        if factor := _too_large(logp, fitted[0], ratios[0], len(actions)):
            yield f"they are about {factor:.2g} times too large for how far apart the actions lie. {ADVICE}"
        if ratios[0].mean() + 4 * ratios[0].std() / np.sqrt(len(logp)) < 0.75:
            if logp.std() < 1e-6 and ignores_state:
                yield f"they are all the same, and too large for how far apart the actions lie. {ADVICE}"
            if logp.std() > 1e-6 and np.corrcoef(logp, fitted[0])[0, 1] < -0.7:
                yield f"they are smallest where most actions lie. Is their sign wrong? {ADVICE}"
        if (part := _ignored_part((actions - mean) / std, logp)) is not None:
            yield f"they do not depend on part {part} of the action, though it varies at random. {ADVICE}"


def _log_density(actions: Array, mean: Array, std: Array) -> Array:
    """Arrays have a row per part of the action, which is scaled to [0, 1]."""
    inside = special.ndtr((1 - mean) / std) - special.ndtr(-mean / std)
    return np.asarray(
        (-(((actions - mean) / std) ** 2) / 2 - np.log(std * inside * np.sqrt(2 * np.pi))).sum(axis=0)
    )


def _too_small_in_a_bin(actions: Array, mean: Array, std: Array, ratios: Array) -> bool:
    """A missing slope makes densities too small near the bounds, and may make up for it in the middle."""
    for values, centre, spread in list(zip(actions, mean, std, strict=True))[:3]:
        edges = np.r_[0, np.quantile(values, _QUANTILES), 1]
        below = special.ndtr((edges[:, None] - centre) / spread)
        shares = np.diff(below, axis=0) / (below[-1] - below[0])
        for start, stop, share in zip(edges, edges[1:], shares, strict=False):
            if e_values.rejects(
                ratios * ((values > start) & (values <= stop)) / SLACK - share, 3 * len(shares)
            ):
                return True
    return False


def _too_large(logp: Array, fitted: Array, ratios: Array, parts: int) -> float | None:
    """Right densities are larger than g's too, where g misses the policy's mean. But then the two hardly go
    together: for Gaussians, the mean of log p / g is -parts / 2 times the log of their correlation.
    """
    if logp.std() < 1e-6 or (related := np.corrcoef(logp, fitted)[0, 1]) < 0.5:
        return None
    gaps, root = logp - fitted, np.sqrt(len(logp))
    unexplained = gaps.mean() - 4 * gaps.std() / root - max(-parts / 2 * np.log(related), 0.8 * gaps.var())
    if unexplained > 0.1 and ratios.mean() + 4 * ratios.std() / root < 0.8:
        return float(np.exp(np.median(gaps)))
    return None


def _ignored_part(scores: Array, logp: Array) -> int | None:
    """A Gaussian's log-density falls by half of each part's squared score, which has a variance of 1/2."""
    if len(scores) < 2 or len(logp) < 100 * len(scores) or logp.std() < 1e-6:
        return None
    squares = scores**2
    centred = squares - squares.mean(axis=1, keepdims=True)
    slopes = np.linalg.lstsq(centred @ centred.T, centred @ (logp - logp.mean()))[0]
    is_bell = (squares**2).mean(axis=1) > 2.4 * squares.mean(axis=1) ** 2
    ignored = np.flatnonzero(is_bell & (np.abs(slopes) < -0.1 * slopes.min()))
    has_no_room = (logp - slopes @ centred).var() < 0.3 * len(ignored)
    return int(ignored[0]) if has_no_room and slopes.min() < -0.15 else None
