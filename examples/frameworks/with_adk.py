"""pip install ".[adk]" && python examples/frameworks/with_adk.py"""

import shop
from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.sessions import InMemorySessionService
from google.genai import types

from parapet import governance
from parapet.integrations.adk import GovernedRunner

replies = [
    types.Part.from_function_call(name="refund", args=shop.TOO_MUCH),
    types.Part.from_function_call(name="refund", args=shop.LARGE),
    types.Part(text=shop.ANSWER),
]


class ScriptedModel(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        yield LlmResponse(content=types.ModelContent(replies.pop(0)))


agent = LlmAgent(name="support", model=ScriptedModel(model="scripted"), tools=[shop.refund])
runner = GovernedRunner(
    app_name="shop", agent=agent, session_service=InMemorySessionService(), auto_create_session=True
)


def send(message):
    return list(runner.run(user_id="alice", session_id="1", new_message=types.UserContent(message)))


with governance(shop.ALICE):
    calls = [call for event in send(shop.QUESTION) for call in event.get_function_calls()]
    request = next(call for call in calls if call.name == "adk_request_confirmation")
    shop.approve(request.args["toolConfirmation"]["payload"]["review_id"])
    confirmed = types.FunctionResponse(id=request.id, name=request.name, response={"confirmed": True})
    print(send(types.Part(function_response=confirmed))[-1].content.parts[0].text)
