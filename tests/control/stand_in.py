"""A server on loopback that misbehaves as told, and a relay that records what passes through it."""

import contextlib
import socket
import socketserver
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit


@contextlib.contextmanager
def _running(server):
    server.daemon_threads, server.block_on_close = True, False
    server.handle_error = lambda *_: None  # The client hangs up on purpose.
    server.url = f"http://127.0.0.1:{server.server_address[1]}"
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        try:
            yield server
        finally:
            server.shutdown()


def reply(body=b"", status=200, **headers):
    def send(handler):
        handler.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            handler.send_header(name.replace("_", "-"), value)
        handler.end_headers()
        handler.wfile.write(body)

    return send


def stand_in():
    """Set `on_get` and `on_post` to functions of the handler. `seen` lists (method, path, headers, body)."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            server.seen.append((self.command, self.path, self.headers, body))
            (server.on_get if self.command == "GET" else server.on_post)(self)

        do_POST = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.on_get, server.on_post = [], reply(status=500), reply(status=500)
    return _running(server)


def relay(url):
    """Passes bytes to `url`, keeping them in `captured`. `loses(chunk)` says which replies never arrive."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", urlsplit(url).port)) as onward:
                threading.Thread(
                    target=copy, args=(self.request, onward, lambda _: False), daemon=True
                ).start()
                copy(onward, self.request, lambda chunk: server.loses(chunk))

    def copy(source, sink, loses):
        server.captured.append(stream := bytearray())
        with contextlib.suppress(OSError):
            while (chunk := source.recv(1 << 16)) and not loses(chunk):
                stream += chunk
                sink.sendall(chunk)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
    server.captured, server.loses = [], lambda _: False
    return _running(server)
