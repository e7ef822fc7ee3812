"""Signed bundles, and the client of the control plane. Nothing here is imported until it is used."""
