"""A night goes on when Prefect's server has lost the lease on its deployment's one slot.

By default a server forgets its leases when it restarts, and the engine then ends the run so that no second
one overlaps it. Nights may overlap: they take turns at the gate. The engine has no setting for this.
"""

from typing import Any

from prefect import Flow, flow_engine
from prefect.client.schemas.objects import FlowRun, State
from prefect.concurrency._leases import maintain_concurrency_lease


def outlive_the_lease(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """A hook for the state Running, which the engine enters just before it takes up the lease."""
    vars(flow_engine)["maintain_concurrency_lease"] = _only_warning


def _only_warning(*arguments: Any, **options: Any) -> Any:
    options["raise_on_lease_renewal_failure"] = False
    return maintain_concurrency_lease(*arguments, **options)
