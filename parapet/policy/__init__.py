"""The policy engine: from a folder's text to Cedar's verdict on one call."""
