"""Thin adapters for web servers, agent frameworks and model clients.

Each public module or package is one adapter. The private files are what they share, and import no framework:
`_prompts`, `_answers`, `_tools`, `_offers` and `_mcp_reads` each put one kind of thing to the gate,
`_clients` governs a model's SDK, and `_versions` checks the installed release.
"""

from parapet.errors import ParapetError

__all__ = ["CannotGovern"]


class CannotGovern(ParapetError):
    """An agent has something that would act without passing a gate. The message says what to do."""
