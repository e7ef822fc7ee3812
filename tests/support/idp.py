"""A scripted identity provider on loopback."""

import functools
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from parapet import OIDC

AUDIENCE = "api://shop"
DISCOVERY = "/.well-known/openid-configuration"


@functools.cache
def private_key(name):
    return rsa.generate_private_key(65537, 2048)


def jwk(name):
    public = jwt.algorithms.RSAAlgorithm.to_jwk(private_key(name).public_key(), as_dict=True)
    return public | {"kid": name, "use": "sig"}


class ScriptedIdP:
    """Publishes `keys`, and keeps the paths of its `requests`.

    `replies` maps a path to the (status, body, headers) to send instead. It stalls while `open` is clear.
    """

    def __init__(self):
        self.keys, self.requests, self.replies = [jwk("one")], [], {}
        self.open = threading.Event()
        self.open.set()
        script = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                script.requests.append(self.path)
                script.open.wait(30)
                documents = {
                    DISCOVERY: {"issuer": script.url, "jwks_uri": script.url + "/keys"},
                    "/keys": {"keys": script.keys},
                }
                usual = (200, documents[self.path], {}) if self.path in documents else (404, {}, {})
                status, body, headers = script.replies.get(self.path, usual)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in {"Content-Length": str(len(body)), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # A client that gave up has closed its end.
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def oidc(self, **options):
        return OIDC(self.url, AUDIENCE, **options)

    def token(self, sub="alice", *, key="one", headers=None, **claims):
        """A good token, but for what is given. A claim that is None is left out."""
        claims = {"iss": self.url, "aud": AUDIENCE, "sub": sub, "exp": int(time.time()) + 600} | claims
        payload = json.dumps({name: value for name, value in claims.items() if value is not None})
        return jwt.api_jws.encode(payload.encode(), private_key(key), "RS256", headers or {"kid": key})

    def bearer(self, sub="alice", **claims):
        return {"Authorization": "Bearer " + self.token(sub, **claims)}

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.open.set()
        self._server.shutdown()
        self._server.server_close()
