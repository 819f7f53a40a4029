"""All I/O: providers, tools, the store and notifications."""
