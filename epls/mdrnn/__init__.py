"""The MDRNN dynamics model, its actor-critic heads and their losses."""
