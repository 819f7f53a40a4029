"""The order of things. Decisions come from `policies`, and all I/O is left to `activities`."""
