"""Telling from a policy's text that it is nested so deeply that parsing it could crash the process."""

from __future__ import annotations

import re
from dataclasses import dataclass

MAX_DEPTH = 96
"""Levels in a parsed condition. cedarpy takes 100, and exact comparisons add a few."""
TOO_DEEP = f"the policy is nested or chained more than {MAX_DEPTH} levels deep"
TOO_DEEP_HINT = 'write a long chain of alternatives as ["a", "b"].contains(…)'

_MAX_ESTIMATE = 3 * MAX_DEPTH
_MAX_TESTS = 3
STRING_OR_COMMENT = r'"[^"\\]*(?:\\.[^"\\]*)*"?|//[^\n\r]*'
_TOKEN = re.compile(STRING_OR_COMMENT + r"|&&|\|\||\b(?:if|has|is)\b|[-+*.!,()\[\]{}]", re.DOTALL)


@dataclass(slots=True)
class _Bracket:
    """The depth of the expression being read between one pair of brackets."""

    links: int = 0  # &&, || and if
    steps: int = 0  # Other operators, in the current operand.
    inner: int = 0  # The deepest bracket in the current operand.
    operand: int = 0  # The deepest finished operand.
    deepest: int = 0  # The deepest finished expression.
    tests: int = 0  # `has` and `is`, one within the other, in the current operand.
    most_tests: int = 0

    def end_operand(self) -> None:
        self.operand = max(self.operand, self.steps + self.inner)
        self.most_tests = max(self.most_tests, self.tests)
        self.steps = self.inner = self.tests = 0

    def end_expression(self) -> int:
        self.end_operand()
        self.deepest = max(self.deepest, self.links + self.operand)
        self.links = self.operand = 0
        return self.deepest


def is_too_deep(statement: str) -> bool:
    """Judge by an upper bound on the depth of the tree, without recursion."""
    tokens = _TOKEN.findall(statement)
    if len(tokens) < MAX_DEPTH and tokens.count("has") + tokens.count("is") <= _MAX_TESTS:
        return False
    brackets = [_Bracket()]
    for token in tokens:
        current = brackets[-1]
        if token in "([{":
            current.steps += token != "(" or len(brackets) > 1  # Annotations add no depth.
            brackets.append(_Bracket())
        elif token in ")]}" and len(brackets) > 1:
            outer = brackets[-2]
            outer.inner = max(outer.inner, brackets.pop().end_expression())
            outer.tests = max(outer.tests, current.most_tests)
        elif token in ("&&", "||", "if"):
            current.links += 1
            current.end_operand()
        elif token == ",":
            current.end_expression()
        elif token in ("has", "is"):
            current.tests += 1  # Cedar copies the operand of these, so nesting them grows exponentially.
        elif token in "-+*.!":
            current.steps += 1
        if len(brackets) > MAX_DEPTH or current.tests > _MAX_TESTS:
            return True
    return sum(bracket.end_expression() for bracket in brackets) > _MAX_ESTIMATE
