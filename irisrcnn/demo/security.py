"""Denying other web pages, and other users of this machine, access to the results."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

_COOKIE_NAME = "irisrcnn"
# Any port is allowed, for SSH tunnels. Any other host name could be DNS rebinding.
_LOCAL_HOST = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")
_RESPONSE_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class SameOriginMiddleware:
    """Refuses cross-origin requests, and sets `scope["session_id"]` from a random cookie."""

    def __init__(self, app: ASGIApp):
        self.app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        if not _is_same_origin(connection):
            refusal = PlainTextResponse("Open the address that `irisrcnn demo` printed.", 403)
            await (refusal if scope["type"] == "http" else WebSocketClose())(scope, receive, send)
            return
        session_cookie = connection.cookies.get(_COOKIE_NAME)
        scope["session_id"] = session_cookie or secrets.token_urlsafe()

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(_RESPONSE_HEADERS)
                if not session_cookie:
                    # Lax, so that following a link to the page does not start a new session.
                    attributes = "Path=/; HttpOnly; SameSite=Lax"
                    headers["Set-Cookie"] = f"{_COOKIE_NAME}={scope['session_id']}; {attributes}"
            await send(message)

        await self.app(scope, receive, send_with_headers)


def _is_same_origin(connection: HTTPConnection) -> bool:
    headers = connection.headers
    host = headers.get("host", "")
    # Another site may link to the page itself, which contains no results.
    is_link = connection.scope["path"] == "/" and headers.get("sec-fetch-dest") == "document"
    return (
        _LOCAL_HOST.fullmatch(host) is not None
        and headers.get("origin", f"http://{host}") == f"http://{host}"
        and (is_link or headers.get("sec-fetch-site", "none") in ("same-origin", "none"))
    )
