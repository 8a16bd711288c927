"""The flow behind `trigger`: a short run that looks for new checkpoints."""

from typing import Any, cast

from prefect import flow, get_run_logger
from prefect.context import FlowRunContext
from prefect.states import Completed, Failed

from rleval.errors import RlevalError, explain
from rleval.flows.leases import outlive_the_lease
from rleval.runtime import masking


@flow(name="rleval-trigger", persist_result=False, on_running=[outlive_the_lease])
def watch(config: str) -> Any:
    """Look once for new checkpoints, and emit the event `rleval.checkpoint.new` if there are any.

    An automation on that event starts the night. Run this on an interval, one run at a time.

    Args:
        config: The config file, which has `trigger`. It is read anew at each run.

    Returns:
        The state that the run ends in. Its message says what was found.

    Example:
        >>> from rleval.flows import watch
        >>> watch.to_deployment("look", interval=300, parameters={"config": "/srv/nightly.yaml"}).name
        'look'
    """
    from rleval.flows import looks

    own = cast(Any, FlowRunContext.get()).flow_run
    try:
        has_found, done = looks.look(config)
    except Exception as error:
        reason = masking.masked(explain(error))
        get_run_logger().error("%s", reason, exc_info=not isinstance(error, RlevalError | OSError))
        if not looks.replaces_a_failure(own):  # An outage is told of once.
            from rleval.tasks import alerts

            alerts.death(own, f"the look for new checkpoints did not work. {reason}")
        return Failed(message=reason)
    get_run_logger().info("%s", done)
    looks.delete_idle_looks(own)
    return Completed(name=looks.FOUND if has_found else "Completed", message=done)
