"""A FastAPI app whose every request runs as the user of its bearer token.

    pip install ".[oidc]" fastapi httpx2
    python examples/web_app.py

It plays the identity provider with a key of its own, and calls the app in process. In production, give
`OIDC` your issuer and leave `keys=` out.
"""

import tempfile
import time
from pathlib import Path

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from fastapi import FastAPI
from fastapi.testclient import TestClient

import parapet
from parapet import OIDC, governed_tool
from parapet.integrations.asgi import GovernanceMiddleware

ISSUER, AUDIENCE = "https://id.example.com", "api://shop"


@governed_tool
def refund(order_id: str, amount: float) -> str:
    return f"Refunded {amount:.2f} on order {order_id}"


def make_app(identity: OIDC) -> FastAPI:
    app = FastAPI()
    app.add_middleware(GovernanceMiddleware, identity=identity, public="/health")

    @app.get("/health")
    def health() -> str:
        return "ok"

    @app.post("/orders/{order_id}/refund")
    def refund_order(order_id: str, amount: float) -> str:
        return refund(order_id, amount)

    return app


def main(store: str) -> None:
    parapet.configure(Path(__file__).parents[1] / "policies", store=store)
    key = ec.generate_private_key(ec.SECP256R1())
    keys = {"keys": [jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True)]}
    client = TestClient(make_app(OIDC(ISSUER, AUDIENCE, keys=keys)))

    def signed_in(user: str, role: str) -> dict[str, str]:
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": user, "roles": [role], "exp": int(time.time()) + 60}
        return {"Authorization": "Bearer " + jwt.encode(claims, key, "ES256")}

    alice, guest = signed_in("alice", "support"), signed_in("gus", "guest")
    for headers, amount in (({}, 20), (guest, 20), (alice, 20), (alice, 250)):
        reply = client.post("/orders/A1/refund", params={"amount": amount}, headers=headers)
        print(reply.status_code, reply.text)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        main(f"sqlite:///{folder}/reviews.db")
