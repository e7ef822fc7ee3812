"""The answer gate's two checks: groundedness, and a judge of declared violations.

Importing this package loads no scorer. Each name below is imported when it is first used.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from parapet.scorers.backends import Judge, Scorers
from parapet.scorers.verdict import Claim, GroundednessScorer, Grounding

if TYPE_CHECKING:
    from parapet.scorers.endpoint import EndpointJudge
    from parapet.scorers.hhem import HHEM
    from parapet.scorers.lexical import Lexical
    from parapet.scorers.nli import NLI
    from parapet.scorers.nli_judge import NLIJudge
    from parapet.scorers.slm import SLMJudge

__all__ = [
    "HHEM",
    "NLI",
    "Claim",
    "EndpointJudge",
    "GroundednessScorer",
    "Grounding",
    "Judge",
    "Lexical",
    "NLIJudge",
    "SLMJudge",
    "Scorers",
]

_MODULES = {
    "EndpointJudge": "endpoint",
    "HHEM": "hhem",
    "Lexical": "lexical",
    "NLI": "nli",
    "NLIJudge": "nli_judge",
    "SLMJudge": "slm",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
