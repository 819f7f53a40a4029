"""Brings other frameworks' tools and agents to headway. Each module needs its own framework, and no other."""
