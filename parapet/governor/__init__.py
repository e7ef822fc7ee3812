"""The one gate behind every surface: gather, decide, hold, audit."""

from parapet.governor.governor import Governor, Status, configure

__all__ = ["Governor", "Status", "configure"]
