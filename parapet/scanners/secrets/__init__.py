"""Credentials: tokens with a vendor's format, and values that their place shows to be secret."""

from parapet.scanners.secrets import assigned, keys, passwords, tokens

RULES = (*tokens.RULES, *keys.RULES, *passwords.RULES, *assigned.RULES)
