"""The repeat detector, for agents of other frameworks. Each module imports its own framework."""
