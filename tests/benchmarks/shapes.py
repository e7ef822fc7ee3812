"""The CPU time of one turn in each provider's shape, under the starter policies.

    python -m tests.benchmarks.shapes

A turn is a new question after a history in which every second exchange calls a tool, and the model's reply.
"""

import asyncio
import json
import statistics
import time

import structlog

import parapet
from parapet import Principal, governance, governed_answer, governed_model
from tests.support import llm, shapes

REPLY = llm.Reply("Your order is on its way. Is there anything else that I can do for you today?")
WHO = Principal("alice", roles="support")


def history(turns):
    messages = [{"role": "system", "content": "You help the customers of a shop."}]
    for turn in range(turns):
        messages.append({"role": "user", "content": f"Where is my order A{turn}? I placed it last week."})
        if turn % 2:
            order = {
                "order_id": f"A{turn}",
                "status": "on its way",
                "items": [{"name": "lamp", "price": turn}],
            }
            messages.append(shapes.called("look_up", {"order_id": f"A{turn}"}, f"call_{turn}"))
            messages.append(shapes.returned(order, f"call_{turn}"))
        messages.append({"role": "assistant", "content": f"Your order A{turn} is on its way."})
    return messages


def each_shape():
    """Its name, how to lay a history out, the key of the messages, and the reply whole and streamed."""
    from google.genai.types import GenerateContentResponse
    from openai.types.chat import ChatCompletion, ChatCompletionChunk

    def built(reply, whole, piece):
        return whole(reply[0]), [*map(piece, reply[1])]

    chat = llm._chat(REPLY)
    chat[0]["choices"][0]["logprobs"] = None
    openai = built(chat, ChatCompletion.model_validate, ChatCompletionChunk.model_validate)
    gemini = built(
        shapes.gemini_reply(REPLY),
        *[lambda each: GenerateContentResponse.model_validate_json(json.dumps(each))] * 2,
    )
    yield "OpenAI, LiteLLM", shapes.as_openai, "messages", openai
    yield "Gemini, dicts", shapes.as_gemini, "contents", gemini
    yield "Gemini, objects", shapes.as_gemini_objects, "contents", gemini
    yield "Converse", shapes.as_converse, "messages", shapes.converse_reply(REPLY)


@governed_answer
@governed_model
def ask(**request):
    return replies.pop()


@governed_answer
@governed_model
async def ask_async(**request):
    return replies.pop()


replies = []


async def milliseconds(shape, key, turns, reply, is_async=False, rounds=25):
    times, longest = [], shape(history(turns + rounds))
    for more in range(rounds):
        # A long history grows, and keeps its objects. A short one stays short.
        length = len(shape(history(turns + more * (turns > rounds)))[key]) - 1
        request = longest | {key: longest[key][:length]}
        replies.append(iter(reply) if isinstance(reply, list) else reply)
        started = time.process_time()
        with governance(WHO):
            answer = await ask_async(**request) if is_async else ask(**request)
            if isinstance(reply, list):
                list(answer)
        times.append(time.process_time() - started)
    return 1000 * statistics.median(times)


async def main():
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    parapet.configure("policies").warm()
    print("| Shape | 2 turns | Streamed | 200 turns | Async |\n|---|--:|--:|--:|--:|")
    for name, shape, key, (whole, events) in each_shape():
        cases = [(2, whole), (2, events), (200, whole), (200, whole, True)]
        print(
            f"| {name} |", " | ".join([f"{await milliseconds(shape, key, *case):.1f}" for case in cases]), "|"
        )


if __name__ == "__main__":
    asyncio.run(main())
