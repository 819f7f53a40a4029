"""The rules of a turn: its statuses, limits, approvals and stops."""
