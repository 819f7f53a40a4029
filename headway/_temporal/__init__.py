"""What the client and the activities both ask of Temporal."""
