"""What a provider's answer means, and which model is asked next."""
