"""Plots planners' scores against their computational cost."""

from matplotlib.figure import Figure

from epls.utility.media.plots import create_figure, plot_scores
from epls.utility.storage.tables import Rows

_COST_AXIS_LABELS = {
    "steps": "Imagined steps per decision",
    "ms_per_decision": "Milliseconds per decision",
}


def plot_comparison(rows: Rows) -> Figure:
    """Plot each planner's score against model steps and against milliseconds per decision."""
    figure, panels = create_figure(columns=2)
    for axes, (cost_key, label) in zip(panels, _COST_AXIS_LABELS.items(), strict=True):
        for planner in dict.fromkeys(row["planner"] for row in rows):
            planner_rows = sorted(
                (row for row in rows if row["planner"] == planner), key=lambda row: row["budget"]
            )
            # RANDOM uses 0 model steps, which a log axis cannot show, so its budget is plotted.
            plot_scores(
                axes,
                [row[cost_key] or row["budget"] for row in planner_rows],
                planner_rows,
                planner,
            )
        axes.set(xlabel=label, xscale="log")
    panels[0].legend()
    return figure
