"""Studies: one config, run for several games, variants and training seeds."""
