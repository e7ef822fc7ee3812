"""Personal data that has a shape."""

from parapet.scanners.pii import card, iban, internet, national, phone

RULES = (*internet.RULES, *phone.RULES, *card.RULES, *iban.RULES, *national.RULES)
