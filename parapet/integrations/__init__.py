"""Thin adapters for web servers, agent frameworks and model clients."""

from parapet.errors import ParapetError

__all__ = ["CannotGovern"]


class CannotGovern(ParapetError):
    """An agent has something that would act without passing a gate. The message says what to do."""
