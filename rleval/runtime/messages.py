"""Sending plain text to chat, mail or a webhook, through Apprise. No error or log repeats the URL."""

import logging
import re
from typing import Any, Literal

from rleval.errors import InputError, RlevalError, printable
from rleval.runtime import masking, patience

Mood = Literal["info", "success", "failure"]

PATIENCE_SECONDS = 20
_LONGEST = 1500
_MENTION = re.compile(r"@(?=(?:everyone|here|channel|all)\b)|(?<=<)[@!]")
_UNSEEN = "\N{ZERO WIDTH SPACE}"


def service_of(url: str) -> str:
    """Such as `Slack`. Nothing is sent."""
    return str(_sender(url)[0].service_name)


def send(url: str, title: str, text: str, link: str = "", mood: Mood = "info") -> None:
    sender = _sender(url)
    body = "\n".join(filter(None, [_as_text(text), link]))
    title = " ".join(_as_text(title).split())
    if not patience.within(PATIENCE_SECONDS, lambda: sender.notify(body, title, mood, body_format="text")):
        raise RlevalError(f"{service_of(url)} refused it, or could not be reached.")


def _sender(url: str) -> Any:
    import apprise

    logging.getLogger("apprise").propagate = False  # Its warnings quote parts of the URL.
    sender = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
    if not sender.add([url]):
        raise InputError(
            "Apprise does not know this URL, or a part of it is missing. It takes such as slack://A/B/C, "
            "mailtos://LOGIN@host, and jsons://host/path for a webhook."
        )
    return sender


def _as_text(text: str) -> str:
    """Some chats would take a checkpoint named `@everyone` for a call to all, even in plain text."""
    shown = printable(masking.masked(text))
    return _MENTION.sub(rf"\g<0>{_UNSEEN}", shown[:_LONGEST] + "..." * (len(shown) > _LONGEST))
