"""A governed support agent on the `openai` client, for any compatible endpoint.

pip install . openai
export OPENAI_API_KEY=...
export OPENAI_BASE_URL=http://localhost:11434/v1    # Ollama; leave it out for OpenAI
python examples/support_agent.py MODEL "Where is order A1?"
"""

import json
import sys
from pathlib import Path

import openai

import parapet
from parapet import GovernanceDenied, Principal, governance, governed_answer, governed_model, governed_tool

ORDERS = {"A1": {"order_id": "A1", "status": "shipped", "carrier": "DHL", "total_usd": 249.99}}
MAX_TURNS = 8


@governed_tool(source=True)
def lookup_order(order_id: str) -> dict:
    """Look up an order's status, carrier and total."""
    return ORDERS.get(order_id, {"order_id": order_id, "found": False})


@governed_tool(source=True)
def refund(order_id: str, amount: float) -> dict:
    """Refund part or all of an order, in US dollars."""
    return {"order_id": order_id, "refunded_usd": amount}


def schema(tool, **types):
    properties = {name: {"type": kind} for name, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}
    return {"type": "function", "function": function}


TOOLS = {"lookup_order": lookup_order, "refund": refund}
SCHEMAS = [schema(lookup_order, order_id="string"), schema(refund, order_id="string", amount="number")]


def run_tool(call) -> str:
    try:
        return json.dumps(TOOLS[call.name](**json.loads(call.arguments)))
    except GovernanceDenied as denied:  # A held call too. The text holds no content, so the model may see it.
        return str(denied)
    except (KeyError, TypeError, ValueError):
        return "no such tool, or malformed arguments"


@governed_answer
def reply(client: openai.OpenAI, model: str, question: str) -> str:
    ask = governed_model(client.chat.completions.create, name="chat")
    messages = [
        {"role": "system", "content": "You are a support agent. State only what the tools tell you."},
        {"role": "user", "content": question},
    ]
    for _ in range(MAX_TURNS):
        message = ask(model=model, messages=messages, tools=SCHEMAS).choices[0].message
        if not message.tool_calls:
            return message.content or ""
        messages.append(message)
        for call in message.tool_calls:
            messages.append({"role": "tool", "tool_call_id": call.id, "content": run_tool(call.function)})
    return "Sorry, I can't help with that."


def main() -> int:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    parapet.configure(Path(__file__).parents[1] / "policies").verify()
    with governance(Principal("alice", roles=["support"])):
        try:
            print(reply(openai.OpenAI(), *sys.argv[1:]))
        except GovernanceDenied as denied:
            print(denied)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
