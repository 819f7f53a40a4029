"""Opens a turn, keeps it in line, and records what becomes of it."""
