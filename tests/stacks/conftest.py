"""These tests need the packages in requirements.txt, in an environment of their own. None may leave loopback."""

import os
import socket

import pytest

from tests.stacks.provider import Provider

# Some are read on import, and some as the process ends.
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    CREWAI_DISABLE_TELEMETRY="true",
    CREWAI_DISABLE_TRACKING="true",
    CREWAI_DISABLE_VERSION_CHECK="true",
    CREWAI_TRACING_ENABLED="false",
    LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS="True",
    LITELLM_LOCAL_AUTOROUTER_PRESETS="True",
    LITELLM_LOCAL_BLOG_POSTS="True",
    LITELLM_LOCAL_MODEL_COST_MAP="True",
    LITELLM_LOCAL_POLICY_TEMPLATES="True",
)


@pytest.fixture(autouse=True)
def provider(monkeypatch, tmp_path):
    """The scripted model, which every package finds through its usual variables."""
    server, refused, look_up = Provider(), [], socket.getaddrinfo

    def only_loopback(host, *args, **kwargs):
        if host not in ("127.0.0.1", b"127.0.0.1", "localhost"):
            refused.append(host)
            raise OSError("these tests stay on loopback")
        return look_up(host, *args, **kwargs)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    for name in [*os.environ]:  # The developer's own accounts and settings.
        if name.startswith(("ANTHROPIC", "AWS_", "AZURE", "CLAUDE", "GEMINI", "GOOGLE", "OPENAI", "XDG_")):
            monkeypatch.delenv(name)
    keys = "ANTHROPIC_API_KEY AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY GEMINI_API_KEY OPENAI_API_KEY"
    for name, value in {
        **dict.fromkeys(keys.split(), "unused"),
        **dict.fromkeys(["ANTHROPIC_BASE_URL", "AWS_ENDPOINT_URL", "GOOGLE_GEMINI_BASE_URL"], server.url),
        **dict.fromkeys(["OPENAI_API_BASE", "OPENAI_BASE_URL"], f"{server.url}/v1"),
        **dict.fromkeys(["HOME", "CREWAI_STORAGE_DIR"], str(tmp_path)),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }.items():
        monkeypatch.setenv(name, value)
    yield server
    server.shutdown()
    server.server_close()
    assert not refused + server.refused
