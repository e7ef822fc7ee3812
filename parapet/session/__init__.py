"""The `governance()` block, and what it remembers."""
