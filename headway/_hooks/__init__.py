"""`headway hook`: the detector, for coding agents that run a command at each event.

Each event is a new process, so nothing here may import more than it needs.
"""

PROGRAMS = ("claude-code", "codex", "gemini-cli")
