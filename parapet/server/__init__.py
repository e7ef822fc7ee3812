"""The control plane: signed bundles out, content-free decisions in. Needs the extra `server`."""
