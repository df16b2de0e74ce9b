"""Implementations of the training stages, which connect a config and experiment to a trainer."""
