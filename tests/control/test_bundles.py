"""Keys, the envelope, `Governor.from_bundle`, and the commands that make bundles."""

import base64
import json
import shutil
import stat
import subprocess
import sys
from datetime import timedelta
from pathlib import Path

import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from hypothesis import given
from hypothesis import strategies as st
from securesystemslib.dsse import Envelope
from securesystemslib.signer import CryptoSigner, SSlibKey

from parapet import Governor, PolicyError
from parapet.cli import main
from parapet.control import bundle as bundles
from parapet.control import dsse, keys
from tests.control.bad_bundles import BAD, SIGNER, payload, sealed
from tests.support import PERMIT
from tests.support.fleet import ENVIRONMENT, POLICY, ROOT, new_key

DATA = Path(__file__).parent / "data"
TRUSTED = [SIGNER.public_key()]


@pytest.fixture
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "policies", "policies")
    assert main(["keygen", "policy"]) == 0
    return tmp_path


def build(*more, folder="policies"):
    return main(["bundle", "build", str(folder), "--key", "policy.key", "--out", "b", *more])


def effect(governor, amount):
    return governor.authorize_tool("refund", {"amount": amount}, principal="al", raise_on_deny=False).effect


def test_a_built_bundle_is_the_whole_folder(here, capsys):
    Path("policies/checks.toml").write_text('allow = ["help@example.com"]\n')
    assert build() == main(["bundle", "verify", "b", "--public-key", "policy.pub"]) == 0
    signed, plain = (
        Governor.from_bundle("b", public_keys=["policy.pub"]),
        Governor.from_policy_dir("policies"),
    )
    assert signed.status.digest == plain.status.digest
    assert signed.status.digest in capsys.readouterr().out
    assert abs(signed.status.expires - signed.status.last_success - timedelta(days=90)) < timedelta(minutes=5)
    first = signed.status.serial
    assert build() == 0
    assert signed.reload().serial > first


def test_a_version_1_bundle_still_opens():
    governor = Governor.from_bundle(DATA / "version-1.bundle", public_keys=DATA / "version-1.pub")
    assert [effect(governor, amount) for amount in (5, 500, 5000)] == ["allow", "review", "deny"]
    assert (governor.status.serial, governor.status.stale) == (1, False)


def test_the_reference_implementation_verifies_our_envelope():
    envelope = Envelope.from_dict(json.loads(bundles.sign({"a.cedar": PERMIT}, [SIGNER]).envelope))
    key = SSlibKey.from_crypto(SIGNER.public_key(), keyid=keys.key_id(SIGNER.public_key()))
    assert list(envelope.verify([key], 1)) == [key.keyid]


def test_we_verify_the_reference_implementations_envelope():
    envelope = Envelope(payload(serial=7), bundles.PAYLOAD_TYPE, {})
    envelope.sign(CryptoSigner(SIGNER))
    assert bundles.verify(json.dumps(envelope.to_dict()).encode(), TRUSTED, "b").serial == 7


def test_either_base64_alphabet_a_bom_and_crlf_are_read():
    fields = json.loads(sealed(files={"a.cedar": "// ???>>>~~~???\n" + PERMIT}))
    safe = base64.urlsafe_b64encode(base64.b64decode(fields["payload"])).decode()
    assert safe != fields["payload"]
    text = json.dumps({**fields, "payload": safe}, indent=1).replace("\n", "\r\n")
    assert bundles.verify(text.encode("utf-8-sig"), TRUSTED, "b").files["a.cedar"].endswith(PERMIT)


@pytest.mark.parametrize("name", BAD)
def test_a_bad_bundle_is_refused_and_replaces_nothing(tmp_path, name):
    (make, why), file = BAD[name], tmp_path / "b"
    file.write_bytes(sealed(serial=5, files={"main.cedar": POLICY}))
    governor = Governor.from_bundle(file, public_keys=TRUSTED)
    file.write_bytes(make())
    with pytest.raises(PolicyError, match=why):
        governor.reload()
    assert (effect(governor, 5000), governor.status.serial, governor.status.generation) == ("deny", 5, 1)
    with pytest.raises(PolicyError):
        Governor.from_bundle(file, public_keys=TRUSTED, min_serial=6)


GOOD = sealed()


@given(st.integers(0, len(GOOD) - 1), st.integers(0, 255))
def test_no_changed_byte_changes_what_is_enforced(at, byte):
    try:
        changed = bundles.verify(GOOD[:at] + bytes([byte]) + GOOD[at + 1 :], TRUSTED, "b")
    except PolicyError:
        return
    assert changed == bundles.verify(GOOD, TRUSTED, "b")


def test_rotation(here):
    assert main(["keygen", "next"]) == build("--key", "next.key") == 0
    for trusted in ("policy.pub", "next.pub"):
        Governor.from_bundle("b", public_keys=[trusted])
    assert build() == 0
    Governor.from_bundle("b", public_keys=["next.pub", "policy.pub"])
    with pytest.raises(PolicyError, match="not signed by a trusted key"):
        Governor.from_bundle("b", public_keys=["next.pub"])


def test_a_key_is_a_path_its_text_or_an_object(here):
    build()
    pem = Path("policy.pub").read_text()
    Path("windows.pub").write_bytes(pem.replace("\n", "\r\n").encode("utf-8-sig"))
    for key in (Path("policy.pub"), "windows.pub", pem, pem.encode(), keys.load_public(pem)):
        assert Governor.from_bundle("b", public_keys=key).status.generation == 1


def test_a_wrong_key_is_named_and_never_quoted(here):
    build()
    secret = Path("policy.key").read_text()
    other = ec.generate_private_key(ec.SECP256R1()).public_key()
    wrong = ["missing.pub", "policy.key", "policies", secret, secret.split("\n")[1], b"\xff", "\0", None]
    for key in [*wrong, new_key(), other.public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo), []]:
        with pytest.raises(PolicyError) as caught:
            Governor.from_bundle("b", public_keys=key)
        assert secret.split("\n")[1] not in str(caught.value)
    with pytest.raises(PolicyError, match="missing: cannot be read"):
        Governor.from_bundle("missing", public_keys="policy.pub")


def test_keygen_keeps_the_key_private_and_overwrites_nothing(here, capsys):
    before = Path("policy.key").read_bytes()
    assert stat.S_IMODE(Path("policy.key").stat().st_mode) == 0o600
    assert main(["keygen", "policy"]) == build("--out", "policy.key") == 1
    assert "already exists" in capsys.readouterr().err
    assert Path("policy.key").read_bytes() == before


def test_the_audience_must_be_the_one_asked_for(here):
    assert build("--audience", "staging") == 0
    assert main(["bundle", "verify", "b", "--public-key", "policy.pub"]) == 1
    Governor.from_bundle("b", public_keys="policy.pub", audience="staging")


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--audience", "../x"], "cannot be"),
        (["--serial", "0"], "--serial must be"),
        (["--out", "no/b"], "folder that exists"),
    ],
)
def test_build_refuses_bad_arguments(here, capsys, arguments, why):
    assert build(*arguments) == 1
    assert why in capsys.readouterr().err
    assert not Path("b").exists()


def test_build_checks_the_folder_against_what_the_application_supplies(here, folder, capsys):
    path = folder(
        PERMIT
        + '@stage("post") @action("alter") @alter_with("shout") permit (principal, action, resource);\n'
        + 'forbid (principal, action, resource) when { context.pii.contains("pet_name") };'
    )
    assert build(folder=path) == 1
    errors = capsys.readouterr().err
    assert "main.cedar:2" in errors and "main.cedar:3" in errors and not Path("b").exists()
    assert build("--transform", "shout", "--kind", "pii:pet_name", folder=path) == 0
    with pytest.raises(PolicyError, match="unknown transform"):  # The application must really supply them.
        Governor.from_bundle("b", public_keys="policy.pub")


def test_publish_sends_nothing_but_a_bundle(here, fleet, monkeypatch, capsys):
    monkeypatch.setenv("PARAPET_TOKEN", fleet.token(publishes=True))
    assert main(["bundle", "publish", "policy.key", "--url", fleet.url]) == 1
    assert capsys.readouterr().err == "parapet bundle: policy.key: is not a signed Parapet bundle\n"
    build()
    assert main(["bundle", "publish", "b", "--url", fleet.url]) == 1
    assert "status 400: the bundle: was altered, or is not signed by a trusted key" in capsys.readouterr().err
    Path("b").write_bytes(fleet.sign(serial=3).envelope)
    assert main(["bundle", "publish", "b", "--url", fleet.url]) == 0
    assert fleet.plane.bundles.all()["default"].serial == 3


def test_a_signature_made_for_another_purpose_is_no_bundle():
    fields = json.loads(dsse.seal(payload(), "application/json", [SIGNER]))
    with pytest.raises(PolicyError, match="altered"):
        bundles.verify(json.dumps({**fields, "payloadType": bundles.PAYLOAD_TYPE}).encode(), TRUSTED, "b")


def test_a_policy_folder_imports_no_cryptography_and_a_bundle_no_http():
    script = f"""
import sys, parapet
parapet.Governor.from_policy_dir({str(ROOT / "policies")!r})
assert "cryptography" not in sys.modules
parapet.Governor.from_bundle({str(DATA / "version-1.bundle")!r}, public_keys={str(DATA / "version-1.pub")!r})
assert not {{"httpcore2", "fastapi", "sqlalchemy"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], env=ENVIRONMENT, check=True)
