"""Access control for both servers, since whoever can start a flow can run code."""

import base64
import hmac
import ipaddress
from typing import Any
from urllib.parse import urlsplit

LOGIN = "PREFECT_SERVER_API_AUTH_STRING"
"""The variable that holds `user:password`, for both servers."""


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class Guard:
    """ASGI middleware. CORS is not enough: it hides a response from a page, but lets simple requests run."""

    def __init__(self, app: Any, *, any_host: bool, login: str | None = None) -> None:
        self._app, self._any_host = app, any_host
        self._authorization = login and b"Basic " + base64.b64encode(login.encode())

    async def __call__(self, scope: dict[str, Any], receive: Any, send: Any) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(dict(scope["headers"]))
        if refusal is None:
            await self._app(scope, receive, send)
        elif scope["type"] == "websocket":
            await send({"type": "websocket.close"})
        else:
            headers = [(b"content-type", b"text/plain"), (b"www-authenticate", b"Basic")]
            await send({"type": "http.response.start", "status": refusal[0], "headers": headers})
            await send({"type": "http.response.body", "body": refusal[1]})

    def _refusal(self, headers: dict[bytes, bytes]) -> tuple[int, bytes] | None:
        host, origin = headers.get(b"host", b""), headers.get(b"origin")
        # DNS rebinding: a page whose domain resolves to 127.0.0.1 would pass the check of the origin.
        if not self._any_host and not is_loopback(urlsplit(f"//{host.decode('latin-1')}").hostname):
            return 403, b"This server answers only as localhost."
        if origin is not None and origin.partition(b"://")[2] != host:
            return 403, b"A page of another origin may not call this server."
        if self._authorization and not hmac.compare_digest(
            headers.get(b"authorization", b""), self._authorization
        ):
            return 401, b"Log in."
        return None
