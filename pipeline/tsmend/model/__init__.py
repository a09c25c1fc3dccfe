"""The networks, IMR, and the model file."""
