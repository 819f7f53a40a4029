"""Wiring: the Temporal plugin, the worker and the embedded server."""
