"""A visitor to the console without a browser, and things for the console to show."""

import hashlib
import http.client
import os
import random
import re
from datetime import UTC, datetime, timedelta
from http.cookies import SimpleCookie
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

from parapet import Principal
from parapet.control import protocol as wire
from parapet.control.protocol import Heartbeat
from tests.support.fleet import POLICY, event

LARGE_REFUND = hashlib.sha256(POLICY[POLICY.index('@id("large-refund")') :].strip().encode()).hexdigest()


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def proof(self):
        return re.search(r'name="proof" value="(\w+)"', self.text)[1]

    @property
    def asks_for_sign_in(self):
        return self.status == 303 and self.headers["Location"].startswith("/console/sign-in")


class Visit:
    """Keeps cookies, and follows no redirect."""

    def __init__(self, url, cookies=(), **headers):
        self.url, self.cookies, self.headers = url, dict(cookies), headers

    def get(self, path, **query):
        return self._send("GET", f"{path}?{urlencode(query)}" if query else path, None, {})

    def post(self, path, headers=(), **form):
        return self._send("POST", path, urlencode(form), dict(headers))

    def submit(self, path, headers=(), **form):
        return self.post(path, headers, proof=self.get("/console/fleet").proof, **form)

    def sign_in(self, token, **form):
        return self.post("/console/sign-in", token=token, proof=self.get("/console/sign-in").proof, **form)

    def _send(self, method, path, body, headers):
        cookie = "; ".join(f"{name}={value}" for name, value in self.cookies.items())
        connection = http.client.HTTPConnection(urlsplit(self.url).netloc, timeout=60)
        try:
            connection.request(method, path, body, {"Cookie": cookie, **self.headers, **headers})
            reply = connection.getresponse()
            for line in reply.headers.get_all("Set-Cookie", ()):
                self.cookies |= {name: each.value for name, each in SimpleCookie(line).items()}
            return Reply(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()


def signed_in(fleet, name="bob", roles="manager", **options):
    visit = Visit(fleet.url)
    assert visit.sign_in(fleet.token(name, roles=roles, **options)).status == 303
    return visit


def enrolled(fleet, name, **options):
    fleet.enrol(name, **options)
    return next(agent for agent in fleet.plane.agents.all() if agent.name == name)


def hold(fleet, arguments=None, *, who="alice", tenant="", name="refund", kind="Tool", rule=("large-refund", "Refund above 100"), agent="support"):  # fmt: skip
    """The id of a new review, with whatever text an agent chooses to send."""
    subject = wire.WireSubject(
        requester=wire.WirePerson.of(Principal(who, tenant=tenant, roles="support")),
        kind=kind,
        name=name,
        labels=(),
        rules=(wire.WireRule(name=rule[0], reason=rule[1], digest=LARGE_REFUND),),
    )
    digests = {"exact": os.urandom(32).hex(), "loose": os.urandom(32).hex()}
    submission = wire.Submission(
        subject=subject, arguments=arguments, ttl=86_400, max_pending=1000, spend=True, **digests
    )
    return fleet.plane.reviews.submit(enrolled(fleet, agent), submission)[0].id


def beat(fleet, name, bundle, **fields):
    """One more process of the agent reports that it runs `bundle`."""
    healthy = {"instance": os.urandom(16).hex(), "failing": False, "dropped": 0, "interval": 600}
    heartbeat = Heartbeat(digest=bundle.digest, serial=bundle.serial, **{**healthy, **fields})
    fleet.plane.fleet.note(enrolled(fleet, name), heartbeat)


def populate(fleet):
    """A made-up day in a small fleet."""
    old, new = fleet.publish(serial=41), fleet.publish(POLICY + "// Revised.", serial=42)
    for name, bundle in [("support", new)] * 3 + [("billing", new), ("billing", old), ("research", new)]:
        beat(fleet, name, bundle)
    beat(
        fleet,
        "mailer",
        new,
        failing=True,
        dropped=12,
        error="the bundle: is not signed by a trusted key",
        host="mail-1",
        pid=41,
    )
    fleet.enrol("nightly-report")
    hold(fleet, {"order_id": "'A-20417'", "amount": "249.99", "note": "'Arrived damaged, photo attached'"})
    mail = {"to": "'accounts@example.com'", "subject": "'Invoice \u202efdp.exe'", "body": "'Dear Ms Okafor,\\n\\nPlease find it attached.'"}  # fmt: skip
    untrusted = ("no-send-after-untrusted", "The conversation has read a web page")
    hold(fleet, mail, who="carol", name="send_email", rule=untrusted, agent="mailer")
    hold(fleet, who="dan", agent="billing")
    maria = fleet.operator("maria", roles="manager")
    fleet.plane.reviews.answer(maria, hold(fleet, who="erin"), "approved")
    fleet.plane.reviews.answer(
        maria, hold(fleet, who="erin"), "rejected", "Refunded last week. Offer a voucher."
    )
    rng, now = random.Random(8), datetime.now(UTC)
    rules = {"allow": [], "deny": ["refund-cap"], "review": ["large-refund"]}
    reasons = {"allow": "permitted", "deny": "denied: no permit matched or forbid applied", "review": "review required: large-refund"}  # fmt: skip
    for agent in ("support", "billing", "research"):
        events = []
        for n in range(1000):
            hours = rng.triangular(0, 23, 7) if n % 3 else rng.uniform(0, 23)
            (effect,) = rng.choices(list(rules), (86, 8, 6))
            tool = "refund" if rules[effect] else rng.choice(["lookup_order", "search_docs", "send_email"])
            fields = {"decision": effect, "policy_ids": rules[effect], "reason": reasons[effect]}
            fields |= {
                "policy_digest": new.digest,
                "determining_policies": [f"policy{(0, 2, 3)[[*rules].index(effect)]}"],
            }
            who = f'User::"{rng.choice(["alice", "carol", "dan", "erin"])}"'
            events.append(event(now - timedelta(hours=hours), principal=who, resource=f'Tool::"{tool}"', **fields))  # fmt: skip
        assert fleet.plane.ingest.add(events, agent=agent).stored == len(events)
