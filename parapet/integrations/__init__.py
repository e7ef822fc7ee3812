"""Thin adapters for web servers, agent frameworks and model clients."""
