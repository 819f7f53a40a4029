"""Every decision, as pure functions of plain data."""
