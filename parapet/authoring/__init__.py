"""What the commands for policy authors do: check, test, explain and report."""
