"""Writes the history table and plot of an evolution run."""

from pathlib import Path

from epls.policies.evolution.trainer_state import EvolutionState
from epls.policies.training import HISTORY_PLOT
from epls.utility.media.plots import create_figure, encode_figure, plot_scores
from epls.utility.storage.files import write_bytes
from epls.utility.storage.tables import write_table


def write_history(directory: Path, trainer_state: EvolutionState) -> None:
    """Write the per-generation table, and a plot of validation score, fitness and sigma."""
    history, validations = trainer_state.history, trainer_state.validations
    write_table(directory / "policy_history.csv", history)

    columns = {key: [row[key] for row in history] for key in history[0]}
    figure, (score_axes, fitness_axes, sigma_axes) = create_figure(3, size=3)
    plot_scores(score_axes, [row["generation"] for row in validations], validations)
    fitness_axes.fill_between(
        columns["generation"], columns["fitness_min"], columns["fitness_max"], alpha=0.3
    )
    fitness_axes.plot(columns["generation"], columns["fitness_mean"], linewidth=1)
    sigma_axes.plot(columns["generation"], columns["sigma"])
    score_axes.set(xlabel="Generation", title="Validation score of the mean")
    fitness_axes.set(xlabel="Generation", title="Fitness: min, mean and max")
    sigma_axes.set(xlabel="Generation", title="Sigma", ylim=(0, None))
    write_bytes(directory / HISTORY_PLOT, encode_figure(figure))
