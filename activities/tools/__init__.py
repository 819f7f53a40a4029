"""Finds tools, runs them, and records their results."""
