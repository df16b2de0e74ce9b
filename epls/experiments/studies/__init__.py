"""Implementations of the stages that use a trained agent: evaluation, tuning, replay and play."""
