"""A card's security code goes wherever its number does."""

import json

import pytest

import parapet
from parapet.scanners import Scanners
from parapet.values.alter import Redact
from parapet.values.text import read_text
from tests.support import CARD, PERMIT

MARK = "[REDACTED:credit_card]"
ON_PROMPTS = '(principal, action == Action::"model_call", resource)'
ENOUGH_ALONE = [
    "cvv 737",
    "CVV: 737.",
    "cvv737",
    "CVV2=737",
    "my CVC is 737, thanks",
    "the CVV code on the back is **737**",
    "card security code 737",
    "Kartenprüfnummer: 737",
    '{"cardCvv": "737"}',
]
BESIDE_A_CARD = [
    "security code 737",
    "The security code is 737.",
    "CID 7370",
    "cvc 7370",
    "CSC #737",
    "the three digits on the back are 737",
    "737 is the security code",
    "Sicherheitscode lautet 737",
    "el código de seguridad es 737",
    "code de sécurité : 737",
    "codice di sicurezza 737",
    "セキュリティコードは737です",
    "安全码是737",
]


def without_code(text):
    return text.replace("7370", "737").replace("737", MARK)


def redacted(payload, *, is_prompt=True):
    history = read_text(payload)
    redact = Redact(Scanners(), history if is_prompt else None, frozenset({"credit_card"}))
    return redact.apply(history.tree, is_answer=False)


def chat(*texts):
    return [{"role": ("user", "assistant")[turn % 2], "content": text} for turn, text in enumerate(texts)]


@pytest.mark.parametrize("code", ENOUGH_ALONE + BESIDE_A_CARD)
def test_a_code_is_redacted_before_or_after_its_card_and_in_another_message(code):
    gone = without_code(code)
    assert parapet.redact(f"Card {CARD}, {code}") == f"Card {MARK}, {gone}"
    assert parapet.redact(f"{code} and card {CARD}") == f"{gone} and card {MARK}"
    filler = [f"line {n} " * 200 for n in range(6)]  # So that the start of the history is remembered.
    assert redacted(chat(CARD, "Thanks.", code, *filler)) == chat(MARK, "Thanks.", gone, *filler)
    assert parapet.redact(code) == (gone if code in ENOUGH_ALONE else code)


@pytest.mark.parametrize("name", ["cvv", "card_cvc", "securityCode", "security_code", "cid"])
@pytest.mark.parametrize("code", ["737", 737])
def test_a_code_in_a_sibling_field(name, code):
    record, clean = {name: code, "number": CARD, "total": 737}, {name: MARK, "number": MARK, "total": 737}
    assert redacted(record, is_prompt=False) == clean
    assert json.loads(redacted(chat(json.dumps(record)))[0]["content"]) == clean


@pytest.mark.parametrize("length", [3, 100], ids=["long messages", "many messages"])
def test_a_code_is_redacted_when_its_card_was_replaced_on_an_earlier_turn(govern, alice, length):
    govern(f'{PERMIT} @stage("pre") @action("alter") @alter_with("redact") permit {ON_PROMPTS};')
    ask = parapet.governed_model(lambda messages: messages, name="ask")
    sent = ask(chat(f"Use {CARD}", *[f"line {n} " * (2000 // length) for n in range(length)]))
    for _ in ("cold", "warm"):
        assert ask([*sent, *chat("security code 737")]) == [*sent, *chat(f"security code {MARK}")]


def test_a_code_whose_name_is_escaped_in_json_text():
    record = {"card": 4111111111111111, "código de seguridad": "737"}
    assert json.loads(redacted(chat(json.dumps(record)))[0]["content"]) == dict.fromkeys(record, MARK)


def test_a_code_needs_no_name_when_asked_for_or_after_the_expiry_date():
    asked = ["And its security code?", "It's 737.", "How many?", "250"]
    assert redacted(chat(CARD, *asked)) == chat(MARK, *map(without_code, asked))
    assert parapet.redact(f"{CARD} 12/27 737") == f"{MARK} 12/27 {MARK}"


@pytest.mark.parametrize(
    "text",
    [
        "The CVV is 3 digits long.",
        "Your security code is 482913.",
        "CVV 100.50 is not a code",
        "the acid 500 test",
        "12/27 250 dollars",
        "flight 737",
        "my verification code is 4821",
    ],
)
def test_other_numbers_stay_even_beside_a_card(text):
    assert parapet.redact(f"{CARD} {text}") == f"{MARK} {text}"


def test_other_things_called_cvc_are_no_finding():
    assert parapet.scan("CVC 2024 annual report, cited under CVC 4000 and CVC 22350") == []
