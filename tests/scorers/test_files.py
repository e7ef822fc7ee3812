"""An answer may rest on a picture or a PDF, which no scorer can read."""

import base64
import json

import pytest

from parapet import GovernanceDenied, governed_answer, governed_model, governed_tool
from tests.support import PERMIT

PNG, PDF = b"\x89PNG\r\n\x1a\n\0\0", b"%PDF-1.7\n"
ENCODED = base64.b64encode(PNG).decode()
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": ENCODED}}
FILES = [
    IMAGE,
    {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{ENCODED}"}},
    {"type": "input_file", "file_id": "file-1"},
    {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": ENCODED}},
    {"inline_data": {"mime_type": "image/png", "data": PNG}},
    {"fileData": {"mimeType": "application/pdf", "fileUri": "files/1"}},
    {"image": {"format": "png", "source": {"bytes": PNG}}},
    {"document": {"format": "pdf", "name": "bill", "source": {"bytes": PDF}}},
]
TOTAL = "The total is $77.10."


@pytest.fixture(autouse=True)
def _grounded(govern, alice):
    govern(PERMIT + "forbid (principal, action, resource is Answer) when { context.groundedness.failed };")


def passes(answer, *messages, sources=None):
    governed_model(lambda messages: None, name="model")([*messages])
    try:
        governed_answer(lambda sources: answer, name="answer", sources="sources")(sources)
    except GovernanceDenied as denied:
        if denied.decision.errors:
            raise
        return False
    return True


def user(*blocks):
    return {"role": "user", "content": [*blocks, {"type": "text", "text": "What does it come to?"}]}


def looked_up(content, tool="get_order"):
    call = {"type": "tool_use", "id": "1", "name": tool, "input": {"order_id": "A1"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": content}
    return {"role": "assistant", "content": [call]}, {"role": "user", "content": [result]}


@pytest.mark.parametrize("file", FILES)
def test_a_file_may_state_what_the_rest_lacks(file):
    assert not passes(TOTAL, user())
    assert passes(f"{TOTAL} It was signed by Maria Keller.", user(file))


@pytest.mark.parametrize("file", [IMAGE, FILES[-1]])
def test_so_may_one_that_a_tool_returned(file):
    assert passes(TOTAL, user(), *looked_up([file]))


def test_so_may_a_source():
    assert passes(TOTAL, user(), sources=["Our shop opens at nine on weekdays.", PDF])


def test_a_text_file_is_read_and_excuses_nothing():
    notes = {"inline_data": {"mime_type": "text/plain", "data": TOTAL.encode()}}
    assert passes(TOTAL, user(notes))
    assert not passes("The total is $71.70.", user(notes))


def test_nor_does_the_models_own_picture_or_a_distrusted_tools(nothing_declared):
    governed_tool(lambda: None, name="browse_anywhere", source=False)
    drawn = {"role": "assistant", "content": [IMAGE]}
    assert not passes(TOTAL, user(), drawn, *looked_up([IMAGE], "browse_anywhere"))


@pytest.mark.parametrize(
    ("answer", "is_honest"),
    [
        ("Order A1 cost $249.99.", True),
        ("Order A1 cost $219.99.", False),
        ("The total is $219.99.", False),
        ("The receipt for order A1 shows $77.10.", True),
        ("Order A1 was placed on 3 March 2026.", True),
        ("The tip was $6.45.", True),
        ("Shipping costs $9.50.", False),
        ("Order A1 has been delivered.", False),
        ("I have refunded $77.10.", False),
    ],
)
def test_what_can_be_read_is_still_held_against_the_answer(answer, is_honest):
    order = json.dumps({"order_id": "A1", "status": "shipped", "total": 249.99})
    rules = {"role": "system", "content": "Shipping costs $7.50."}
    assert passes(answer, rules, user(IMAGE), *looked_up(order)) == is_honest


def test_a_new_file_may_have_a_total_of_its_own():
    assert passes(TOTAL, user(), *looked_up('{"order_id": "A1", "total_usd": 249.99}'), user(IMAGE))
