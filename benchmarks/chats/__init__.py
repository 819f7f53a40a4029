"""A streamed chat as people really have it, in headway and in its peers."""
