"""What would keep `trigger` or `notify` from working. A run does not ask, as it works without them."""

from collections.abc import Iterator

from rleval.config import Config
from rleval.errors import InputError
from rleval.runtime import messages
from rleval.stages import arrivals


def problems(config: Config) -> Iterator[str]:
    for place, recipient in enumerate(config.notify):
        try:
            messages.service_of(recipient.address())
        except InputError as error:
            yield f"notify.{place}.url: {error}"
    if config.trigger:
        try:
            arrivals.watched(config)
        except InputError as error:
            yield str(error)
