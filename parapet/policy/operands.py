"""What reaching into a value, or equating two, asks of the request's values."""

from __future__ import annotations

import itertools

from parapet.policy.entities import Entities
from parapet.policy.terms import Data, Party, RecordOf, SetOf, Term, Terms, Value
from parapet.policy.uses import How, Uses
from parapet.policy.vocabulary import (
    BOOL,
    EACH,
    ENTITY,
    PRINCIPAL_ATTRIBUTES,
    RECORD,
    RESOURCE_TYPES,
    SET,
    STRING,
    suggest,
)

_PARTY_TYPES = {
    "principal": ("User",),
    "requester": ("User",),
    "action": ("Action",),
    "resource": RESOURCE_TYPES,
}


class Operands:
    """Notes in `uses` what each operation asks."""

    def __init__(self, uses: Uses, entities: Entities) -> None:
        self.uses, self.entities = uses, entities

    def attribute(self, bases: Terms, name: str) -> Terms:
        found: Terms = []
        for base in bases:
            match base:
                case Data(path):
                    self.uses.add([base], How.TYPED, RECORD)
                    self.uses.add([child := Data((*path, name))], How.PRESENT)
                    is_requester = child.path == ("context", "requester")
                    self.uses.classed &= not is_requester
                    found.append(Party("requester") if is_requester else child)
                case RecordOf(fields):
                    found += [term for field, term in fields if field == name]
                case Party("principal") if name in PRINCIPAL_ATTRIBUTES:
                    found += self.attribute([Data(("principal",))], name)
                case Party("requester") if name in ("id", "tenant"):
                    found.append(Value(STRING))
                case Party() | Value() if name in self.entities.attributes:
                    found += self.entities.attributes[name]
                    # An entity such as `resource.owner` may turn out to be the caller.
                    self.uses.classed &= name not in PRINCIPAL_ATTRIBUTES or isinstance(base, Party)
                case Party() | Value():
                    built_in = PRINCIPAL_ATTRIBUTES if base == Party("principal") else ()
                    hint = suggest(name, [*built_in, *self.entities.attributes])
                    if name in ("role", "roles", "group", "groups", "labels"):
                        hint = 'test membership with `in`, as in principal in Role::"admin"'
                    owner = base.name if isinstance(base, Party) else "the entity"
                    self.uses.mistakes[f'{owner} has no attribute "{name}"'] = hint
        return found

    def elements(self, sets: Terms) -> Terms:
        self.uses.add(sets, How.TYPED, SET)
        found: Terms = [Data((*term.path, EACH)) for term in sets if isinstance(term, Data)]
        self.uses.add(found, How.PRESENT)
        return found + [element for term in sets if isinstance(term, SetOf) for element in term.elements]

    def equate(self, lefts: Terms, rights: Terms) -> None:
        self.compare(lefts, rights)
        self.compare(rights, lefts)

    def compare_sets(self, ones: Terms, others: Terms) -> None:
        self.compare(self.elements(ones), self.elements(others))
        # Whether `[x, "a"]` covers a set does not follow from how the set stands to `x`, and to "a".
        if any(isinstance(term, Data) for term in ones):
            listed = (element for term in others if isinstance(term, SetOf) for element in term.elements)
            self.uses.classed &= all(isinstance(element, Value) for element in listed)

    def compare(self, ones: Terms, others: Terms) -> None:
        """Note what being equated with `others` asks of the request's values within `ones`."""
        for one, other in itertools.product([term for term in ones if not isinstance(term, Value)], others):
            self.compare_one(one, other)

    def compare_one(self, one: Term, other: Term) -> None:
        match one, other:
            case Data(), Value(kind, literal):
                self.uses.add([one], How.TYPED, kind)
                self.uses.add([one], How.EQUALS, None if kind == BOOL else literal)
                self.uses.classed &= literal is not None or kind == BOOL
            case Data(), Data(path):
                self.uses.add([one], How.PAIRED, path)
                self.uses.add([one], How.EQUALS)
                self.uses.add([one], How.WHOLE)
            case Data(), Party():
                self.uses.add([one], How.TYPED, ENTITY)
            case Data() | SetOf(), Data() | SetOf():
                self.compare_sets([one], [other])
            case (Data() | RecordOf(), RecordOf(fields)) | (RecordOf(fields), Data()):
                self.uses.add([one], How.TYPED, RECORD)
                self.uses.add([one], How.WHOLE)
                self.uses.classed = False
                for name in dict(fields):
                    self.compare(self.attribute([one], name), self.attribute([other], name))
            case Party(name), Value(kind, literal) if kind != ENTITY or literal:
                if kind != ENTITY or literal[0] not in _PARTY_TYPES[name]:
                    what = f"a {literal[0]}" if kind == ENTITY else kind
                    hint = "use `in`" if kind == ENTITY else f'write {_PARTY_TYPES[name][0]}::"…"'
                    self.uses.mistakes[f"{name} is never equal to {what}"] = hint
            case Party(), _:
                self.uses.classed = False
