"""Off-policy estimation: a policy's value from episodes that another policy played.

`estimation` has the entry points. `logs` flattens the dataset and `target` runs the policy on it. A `study`
then gathers `findings` from the importance `weights` and the `models`, each with `intervals` and doubts.
"""

from rleval.ope.auditing import audit
from rleval.ope.estimation import estimate

__all__ = ["audit", "estimate"]
