"""Where the starter policies are."""

from pathlib import Path

_PACKAGE = Path(__file__).parent
# A wheel carries the checkout's `policies/` inside the package.
STARTER = next(filter(Path.is_dir, [_PACKAGE / "starter_policies"]), _PACKAGE.parent / "policies")
