"""Black-box optimisation: genetic operators on plans, evolution strategies and NTBEA."""

from epls.tuning import crossover, mutation, selection  # noqa: F401 (registers the operators)
