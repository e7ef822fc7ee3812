"""The tools, models and answers that this process has declared, for `verify()`."""

from __future__ import annotations

from parapet.policy.vocabulary import Resource

resources: set[Resource] = set()
"""Names and signatures only, so a function made anew for each request adds nothing."""
