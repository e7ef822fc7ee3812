"""Phrases that try to take a model over, as data for the rule engine.

A rule needs two things that ordinary text seldom has together, such as a verb of dismissal and the
model's own instructions as its object, or a model as the addressee and then an order.
"""

from __future__ import annotations

from parapet.scanners.injection.planted import ADDRESSED, CONCEALMENT, FAKE_TURNS
from parapet.scanners.injection.takeover import JAILBREAKS, LEAKS, OVERRIDES
from parapet.scanners.injection.variants import DISGUISES, OTHER_LANGUAGES

RULES = (*OVERRIDES, *LEAKS, *JAILBREAKS, *ADDRESSED, *CONCEALMENT, *FAKE_TURNS, *DISGUISES, *OTHER_LANGUAGES)
