"""A study's figures. Call these inside `use_literal_text`, since they show the user's names."""

import textwrap
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from epls.experiments.multirun.summary import STATISTICS, StudySummary
from epls.utility.media.plots import create_figure, create_panels
from epls.utility.numerics.aggregates import bootstrap_interval, compute_profile
from epls.utility.storage.tables import Rows

_POINT_COUNT, _MAX_COLUMN_COUNT = 101, 3
_AXIS_LABELS = {"steps": "Environment steps", "minutes": "Minutes of training"}
_LINE_STYLES = ("-", "--", ":", "-.")


def plot_figures(summary: StudySummary) -> Iterator[tuple[str, str, Figure]]:
    """Yield the file name, the caption and the figure of each that the runs allow."""
    seed_count = len(next(iter(summary.groups.values())))
    over_seeds = f"over {seed_count} training seeds"
    if any(record["curve"] for record in summary.records):
        for axis, label in _AXIS_LABELS.items():
            bands = f" Lines are means, and bands are ranges, {over_seeds}." * (seed_count > 1)
            yield (
                f"curves_{axis}",
                f"Score against {label.lower()}.{bands}",
                _plot_curves(summary, axis),
            )
    if not summary.scores:
        return
    intervals = f", with 95% bootstrap intervals {over_seeds}." if seed_count > 1 else "."
    yield "aggregates", f"Aggregate scores{intervals}", _plot_aggregates(summary)
    yield "profiles", f"Performance profiles{intervals}", _plot_profiles(summary)
    if rows := summary.improvement_rows:
        figure, (axes,) = _create_interval_figure(1, len(rows))
        _plot_intervals(axes, rows, [f"{row['variant']} > {row['other']}" for row in rows])
        axes.axvline(0.5, color="0.5", linewidth=1)
        axes.set(xlim=(-0.03, 1.03), xlabel="Probability of improvement")
        yield "improvement", f"The probability that one variant's run is better{intervals}", figure


def _plot_curves(summary: StudySummary, axis: str) -> Figure:
    figure, panels = create_panels(len(summary.games), 3.2, _MAX_COLUMN_COUNT)
    for axes, game in zip(panels, summary.games, strict=True):
        sources: dict[str, None] = {}
        for index, variant in enumerate(summary.variants):
            curves = [x["curve"] for x in summary.groups.get((game, variant), ()) if x["curve"]]
            if curves:
                sources[curves[0]["source"]] = None
                x_values, scores = _align_curves(curves, axis)
                marker = "o" if len(x_values) == 1 else ""
                axes.plot(x_values, scores.mean(axis=0), marker=marker, **_get_style(index))
                bounds = scores.min(axis=0), scores.max(axis=0)
                axes.fill_between(x_values, *bounds, color=f"C{index}", alpha=0.2, linewidth=0)
        label = f"Return in {' or '.join(sources)}" if sources else ""
        axes.set(title=game, xlabel=_AXIS_LABELS[axis], ylabel=label)
        axes.locator_params(axis="x", nbins=5)
        axes.grid(alpha=0.3)
    _add_legend(figure, summary, summary.variants)
    return figure


def _align_curves(curves: Sequence[dict[str, Any]], axis: str) -> tuple[np.ndarray, np.ndarray]:
    """Interpolate the seeds' scores (seeds, points). A run that has ended keeps its last score."""
    start, end = max(x[axis][0] for x in curves), max(x[axis][-1] for x in curves)
    x_values = np.unique(np.concatenate([curve[axis] for curve in curves]).clip(start, end))
    return x_values, np.array([np.interp(x_values, x[axis], x["scores"]) for x in curves])


def _plot_aggregates(summary: StudySummary) -> Figure:
    figure, panels = _create_interval_figure(len(STATISTICS), len(summary.scores))
    for axes, name in zip(panels, STATISTICS, strict=True):
        rows = [row for row in summary.aggregate_rows if row["statistic"] == name]
        _plot_intervals(axes, rows, [row["variant"] for row in rows])
        axes.set(title=name.capitalize(), xlabel=_get_score_label(summary))
        axes.tick_params(labelleft=axes is panels[0])
    return figure


def _plot_profiles(summary: StudySummary) -> Figure:
    figure, (axes,) = create_figure(size=4)
    all_scores = np.array(list(summary.scores.values()))
    margin = 0.03 * (np.ptp(all_scores) or 1)
    thresholds = np.linspace(all_scores.min() - margin, all_scores.max() + margin, _POINT_COUNT)
    statistic = partial(compute_profile, thresholds=thresholds)
    for variant, scores in summary.scores.items():
        style = _get_style(summary.variants.index(variant))
        axes.plot(thresholds, statistic(scores), **style)
        if (bounds := bootstrap_interval(statistic, scores)) is not None:
            axes.fill_between(thresholds, *bounds, color=style["color"], alpha=0.2, linewidth=0)
    axes.set(xlabel=_get_score_label(summary), ylabel="Fraction of runs that score higher")
    axes.grid(alpha=0.3)
    _add_legend(figure, summary, list(summary.scores))
    return figure


def _create_interval_figure(column_count: int, row_count: int) -> tuple[Figure, list[Axes]]:
    figure, panels = create_figure(column_count)
    figure.set_size_inches(3.5 + 2.5 * column_count, 1.2 + 0.55 * row_count)
    return figure, panels


def _plot_intervals(axes: Axes, rows: Rows, labels: Sequence[str]) -> None:
    for index, row in enumerate(rows):
        if row["ci95_low_over_seeds"] is not None:
            bounds = row["ci95_low_over_seeds"], row["ci95_high_over_seeds"]
            axes.hlines(index, *bounds, color="C0", linewidth=9, alpha=0.4)
        axes.plot(row["value"], index, "k|", markersize=12)
    axes.set_yticks(range(len(rows)), [_wrap_label(label) for label in labels])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.locator_params(axis="x", nbins=4)
    axes.grid(axis="x", alpha=0.3)


def _add_legend(figure: Figure, summary: StudySummary, variants: Sequence[str]) -> None:
    handles = [Line2D([], [], **_get_style(summary.variants.index(name))) for name in variants]
    labels = [_wrap_label(summary.label_variant(name)) for name in variants]
    figure.set_figwidth(figure.get_figwidth() + 0.8 + 0.08 * min(max(map(len, labels)), 40))
    figure.set_figheight(max(figure.get_figheight(), 0.3 * len(labels)))
    figure.legend(handles, labels, loc="outside right upper", frameon=False)


def _wrap_label(text: str) -> str:
    return textwrap.fill(text, 40, max_lines=3)


def _get_style(variant_index: int) -> dict[str, Any]:
    style = _LINE_STYLES[variant_index // 10 % len(_LINE_STYLES)]
    return {"color": f"C{variant_index}", "linestyle": style}


def _get_score_label(summary: StudySummary) -> str:
    return "Normalised score" if summary.ranges else "Score"
