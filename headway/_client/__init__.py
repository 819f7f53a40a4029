"""Starts turns, follows them and signals them."""
