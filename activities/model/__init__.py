"""Asks a model, and makes a record of its reply."""
