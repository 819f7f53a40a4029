"""headway's promises, tested from outside: by its public names, its commands, Temporal's client and plain SQL."""
