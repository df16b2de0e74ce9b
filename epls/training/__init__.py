"""Episode collection and gradient-based training of the world model."""
