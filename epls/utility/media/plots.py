"""Matplotlib figures, rendered without a display."""

import io
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from epls.utility.media.images import encode_png
from epls.utility.storage.tables import Rows


def create_figure(columns: int = 1, rows: int = 1, size: float = 4.5) -> tuple[Figure, list[Axes]]:
    """Return a figure and its axes in row-major order. `size` scales each subplot, in inches."""
    figure = Figure((size * 1.3 * columns, size * 0.85 * rows), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def create_panels(count: int, size: float, max_columns: int = 4) -> tuple[Figure, list[Axes]]:
    """Like `create_figure`, for `count` subplots that wrap after `max_columns`."""
    figure, panels = create_figure(min(count, max_columns), -(-count // max_columns), size)
    for axes in panels[count:]:
        axes.set_axis_off()
    return figure, panels[:count]


def plot_scores(
    axes: Axes, x_values: Sequence[float], summaries: Sequence[Mapping[str, Any]], label: str = ""
) -> None:
    """Plot mean scores, with their 95% confidence intervals as error bars."""
    means = [summary["mean"] for summary in summaries]
    margins = [
        summary["ci95"][1] - summary["mean"] if summary["ci95"] else 0 for summary in summaries
    ]
    axes.errorbar(x_values, means, margins, marker="o", capsize=3, label=label)
    axes.set_ylabel("Mean score, with 95% interval")
    axes.grid(alpha=0.3)


def plot_score_curve(rows: Rows, title: str, reference: Rows = ()) -> Figure:
    """Plot scores against frames played, over the pretrained model's `reference` curve if given."""
    figure, (axes,) = create_figure()
    plot_scores(axes, [row["frames"] / 1000 for row in rows], rows, "This experiment")
    if reference:
        frames, means = [r["frames"] / 1000 for r in reference], [r["mean"] for r in reference]
        axes.plot(frames, means, ".--", color="0.55", zorder=1, label="Pretrained model")
        axes.legend()
    axes.set(xlabel="Thousands of environment steps", title=title)
    return figure


def plot_iteration_curve(rows: Rows, reference: Rows) -> Figure:
    """Plot a world model's iterations, titled by the episodes that their scores come from.

    A validation that the step budget cut short has no score, and is omitted.
    """
    title = "Training episodes" if rows[-1].get("is_collected") else "Validation seeds"
    scored_rows = [row for row in rows if row.get("is_collected") or not row.get("is_partial")]
    return plot_score_curve(scored_rows, title, reference)


def encode_frame_grid(rows: Sequence[np.ndarray]) -> bytes:
    """Return a PNG grid of bordered frames. Each row is shaped (frames, height, width, 3)."""
    cells = np.pad(rows, [(0, 0), (0, 0), (1, 1), (1, 1), (0, 0)], constant_values=255)
    return encode_png(np.vstack([np.hstack(list(row)) for row in cells]))


def use_literal_text() -> AbstractContextManager[None]:
    """Within it, labels are not parsed as formulas, and vector formats keep them as text."""
    return matplotlib.rc_context(
        {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none", "pdf.fonttype": 42}
    )


def encode_figure(figure: Figure, file_format: str = "png") -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format=file_format, dpi=100)
    return buffer.getvalue()
