"""The store, on SQLite or PostgreSQL. Each module takes a connection inside a transaction."""
