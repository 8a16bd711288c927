"""A log stores categories as integer codes. A user's function sees their names, and answers with names."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from rleval.datasets import Dataset
from rleval.errors import InputError, brief
from rleval.policies.outputs import as_array
from rleval.policies.policy import Policy, takes_masks
from rleval.runtime import notices
from rleval.spaces import Space
from rleval.spaces.categorical import UNKNOWN, Columns, NamedActions, recoding
from rleval.spaces.trees import Array, Tree


def by_name(policy: Policy, dataset: Dataset) -> Policy:
    """Wrap a policy so that it takes and returns the dataset's integer codes.

    Call it once the dataset is fitted. With no categories, or spaces of its own, the policy is unchanged.
    """
    order_is_known = "action" in dataset.origin.stated_categories
    return translated(policy, dataset.observation_space, dataset.action_space, order_is_known)


def translated(policy: Policy, observed: Space | None, acted: Space | None, order_is_known: bool) -> Policy:
    columns = observed if isinstance(observed, Columns) and policy.observation_space is None else None
    actions = acted if isinstance(acted, NamedActions) and policy.action_space is None else None
    if columns is None and actions is None:
        return policy
    return replace(
        policy,
        model=_Translated(policy, columns, actions, order_is_known),
        observation_space=policy.observation_space if columns is None else columns,
        action_space=policy.action_space if actions is None else actions,
    )


class _Translated:
    def __init__(
        self, policy: Policy, columns: Columns | None, actions: NamedActions | None, order_is_known: bool
    ) -> None:
        self._model: Any = policy.model
        self._policy, self._columns, self._order_is_known = policy, columns, order_is_known
        self._names = () if actions is None else actions.names
        if hasattr(policy.model, "initial_state"):
            self.initial_state = policy.model.initial_state

    def __call__(self, observations: Tree, *state: Tree, masks: Array | None = None) -> Any:
        seen = observations if self._columns is None else self._columns.decoded(observations)
        returned = self._model(seen, *state, **({"masks": masks} if takes_masks(self._model) else {}))
        if not self._names:
            return returned
        read = self._actions if self._policy.output == "actions" else self._scores
        return (read(returned[0], len(seen)), returned[1]) if state else read(returned, len(seen))

    def _actions(self, returned: Any, rows: int) -> Array:
        chosen = as_array(returned)
        if chosen.dtype.kind in "iuf" and all(isinstance(name, str) for name in self._names):
            self._warn_of_order()
            return chosen
        return self._codes(chosen.ravel().tolist())

    def _scores(self, returned: Any, rows: int) -> Any:
        if not isinstance(returned, Mapping | pd.DataFrame):
            if (scores := as_array(returned)).ndim == 2 and (scores != scores[:, :1]).any():
                self._warn_of_order()
            return returned
        scores = np.full((rows, len(self._names)), 0.0 if self._policy.output == "probs" else -np.inf)
        for name, code in zip(returned, self._codes(list(returned)), strict=True):
            scores[:, code] = as_array(returned[name])
        return scores

    def _codes(self, names: list[Any]) -> Array:
        codes = recoding(names, self._names)[:-1]
        if (codes == UNKNOWN).any():
            raise InputError(
                f"The policy names the action {brief(names[int(codes.argmin())])}, but the log's are "
                f"{brief(list(self._names))}. List all that exist: `categories: {{action: [...]}}`."
            )
        return codes

    def _warn_of_order(self) -> None:
        if not self._order_is_known:
            self._order_is_known = True
            notices.warn(
                f"The log names its actions, but {self._policy.name} numbers them. They are taken "
                f"in the order {brief(list(self._names))}. State it as `categories: {{action: [...]}}`, or "
                "answer by name."
            )
