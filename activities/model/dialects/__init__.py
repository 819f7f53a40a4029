"""The two wire formats. Each renders a neutral prompt, and reads a streamed reply."""
