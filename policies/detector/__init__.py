"""Tells an agent that is getting somewhere from one that repeats itself."""
