"""Planners that search for action sequences in a world model."""

# Importing a planner's module registers it.
from epls.planning import cem, mcts, mppi, proposal, random_action, rhea, rmhc, sgdhc  # noqa: F401
