"""Serving an ASGI application on loopback."""

import asyncio
import contextlib
import socket
import threading
import types

import uvicorn

from tests.support import eventually

# Uvicorn sleeps 0.1 s before it sees `should_exit`, and again as it stops. Hundreds of tests stop a server.
uvicorn.server.asyncio = types.SimpleNamespace(
    **vars(asyncio) | {"sleep": lambda seconds: asyncio.sleep(seconds / 10)}
)


@contextlib.contextmanager
def served(app):
    """Yields the application's address."""
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, timeout_graceful_shutdown=1))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            eventually(lambda: server.started or not thread.is_alive())
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join(10)
