"""One driver for each real framework, over a scripted model, so that one suite can run them all."""

import importlib
import os

os.environ.update(
    ENABLE_INSTRUMENTATION="false",
    FASTMCP_CHECK_FOR_UPDATES="off",
    GOOGLE_API_USE_CLIENT_CERTIFICATE="false",  # Or some ADK releases look for cloud credentials.
    LANGSMITH_TRACING="false",
    NO_GCE_CHECK="true",
    OPENAI_AGENTS_DISABLE_TRACING="true",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

AGENTS = ["langchain", "langchain_sync", "openai_agents", "pydantic_ai", "agent_framework", "adk"]
SERVERS = ["mcp", "fastmcp"]
_PLACES = {
    "langchain_sync": ("langchain", "SyncDriver"),
    "fastmcp": ("mcp", "FastDriver"),
    "proxy": ("mcp", "ProxyDriver"),
}


def driver_class(name):
    module, attribute = _PLACES.get(name, (name, "Driver"))
    return getattr(importlib.import_module(f"{__name__}.{module}_driver"), attribute)
