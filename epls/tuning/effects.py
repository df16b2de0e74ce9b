"""Marginal effects of a parameter search: the mean fitness of each option."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from epls.tuning.ntbea import Point
from epls.utility.media.plots import create_figure
from epls.utility.numerics.statistics import format_scores
from epls.utility.storage.tables import Rows


def compute_effects(
    options: Mapping[str, Sequence[Any]], history: Sequence[tuple[Point, float]]
) -> Rows:
    """Return one row per option, with the count and the mean fitness of its evaluations."""
    rows = []
    for dimension, (key, values) in enumerate(options.items()):
        for index, value in enumerate(values):
            fitnesses = [fitness for point, fitness in history if point[dimension] == index]
            mean = float(np.mean(fitnesses)) if fitnesses else None
            rows.append(
                {"setting": key, "value": value, "evaluations": len(fitnesses), "mean": mean}
            )
    return rows


def plot_effects(rows: Rows) -> Figure:
    """Plot the rows of `compute_effects` as one bar chart per setting with several options."""
    keys = [row["setting"] for row in rows]
    varied_keys = [key for key in dict.fromkeys(keys) if keys.count(key) > 1] or keys[:1]
    column_count = min(len(varied_keys), 4)
    figure, panels = create_figure(column_count, -(-len(varied_keys) // column_count), size=2.8)
    for axes, key in zip(panels, varied_keys, strict=False):
        evaluated_rows = [row for row in rows if row["setting"] == key and row["evaluations"]]
        labels = [f"{row['value']} ({row['evaluations']})" for row in evaluated_rows]
        bars = axes.barh(labels, [row["mean"] for row in evaluated_rows], color="lightsteelblue")
        score_texts = format_scores([row["mean"] for row in evaluated_rows], min_decimals=0)
        axes.bar_label(bars, score_texts, label_type="center")
        axes.set_title(key.rpartition(".")[2])
    figure.supxlabel("Mean score of each option (evaluations in brackets)")
    for axes in panels[len(varied_keys) :]:
        axes.set_visible(False)
    return figure
