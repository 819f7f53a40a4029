"""Explains turns, and other agents' transcripts, to people."""
