"""Hooks that put each tool call of the Claude Agent SDK through `@governed_tool`. Copy this file.

The SDK runs a tool itself, between two hooks. So a governed function stands in for it: it starts in
PreToolUse, and returns what PostToolUse reports.
"""

import asyncio

from claude_agent_sdk import HookMatcher

from parapet import GovernanceDenied, governed_tool


def governed_hooks(session, labels=None):
    """The `hooks=` that decide as `session`'s principal. `labels` has those of each tool, by its name."""
    running = {}

    async def before(hook, call_id, _):
        name, allowed, result = hook["tool_name"], asyncio.Future(), asyncio.Future()

        @governed_tool(name=name, labels=(labels or {}).get(name, ()))
        async def tool(**arguments):
            allowed.set_result(arguments)
            return await result

        call = asyncio.create_task(tool(**hook["tool_input"]))
        await asyncio.wait([call, allowed], return_when=asyncio.FIRST_COMPLETED)
        if call.done():
            return _output(hook, permissionDecision="deny", permissionDecisionReason=str(call.exception()))
        running[call_id] = call, result
        return _output(hook, updatedInput=allowed.result())  # The SDK's own permissions still apply.

    async def after(hook, call_id, _):
        call, result = running.pop(call_id)
        result.set_result(hook["tool_response"])
        try:
            return _output(hook, updatedToolOutput=await call)
        except GovernanceDenied as denied:
            if hook["tool_name"].startswith("mcp__"):
                return _output(hook, updatedToolOutput=[{"type": "text", "text": str(denied)}])
            # A built-in tool keeps its output unless the new one fits its schema, so the run ends here.
            return {"continue_": False, "stopReason": str(denied)}

    async def failed(hook, call_id, _):
        if call_id in running:
            running.pop(call_id)[0].cancel()
        return {}

    # Without on_failure, a hook that raises or times out lets the call go on.
    return {
        event: [HookMatcher(hooks=[session.bind(hook)], on_failure="block")]
        for event, hook in {"PreToolUse": before, "PostToolUse": after, "PostToolUseFailure": failed}.items()
    }


def _output(hook, **fields):
    return {"hookSpecificOutput": {"hookEventName": hook["hook_event_name"], **fields}}
