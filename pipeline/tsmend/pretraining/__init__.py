"""Makes the base model from generated signals. No real data goes in."""
