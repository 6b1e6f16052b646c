"""The listening socket, which accepts only local connections, and the web server."""

import socket
from contextlib import suppress

import uvicorn

from irisrcnn.core.errors import IrisError
from irisrcnn.demo.app import Demo
from irisrcnn.demo.webcam import MAX_FRAME_BYTES

HOST = "127.0.0.1"
_DEFAULT_PORTS = range(7860, 7960)


def open_listener(port: int | None) -> socket.socket:
    """Listen on `port`, or if it is None on the first free port from 7860."""
    for default_port in () if port else _DEFAULT_PORTS:
        with suppress(OSError):
            return socket.create_server((HOST, default_port))
    try:
        return socket.create_server((HOST, port or 0))
    except OSError as error:
        reason = (error.strerror or "").partition(" (")[0].lower()
        raise IrisError(f"port {port}: {reason}; leave --port out to take a free one") from None


def create_server(demo: Demo) -> uvicorn.Server:
    """Configure uvicorn for `demo`. Start it with `server.run([listener])`."""
    config = uvicorn.Config(
        demo.app,
        log_level="warning",
        lifespan="off",
        proxy_headers=False,
        ws="websockets-sansio",
        ws_max_size=MAX_FRAME_BYTES,
        ws_per_message_deflate=False,
        timeout_graceful_shutdown=2,
    )
    # Load eagerly, so that a missing package is reported before the address is printed.
    config.load()
    return uvicorn.Server(config)
