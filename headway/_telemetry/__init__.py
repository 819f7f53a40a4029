"""Logs and traces, for the client and the workers alike."""
