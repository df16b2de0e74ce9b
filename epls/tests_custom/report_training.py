"""The report's sections on training: the learning curve and the losses."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from epls.tests_custom.report import Section
from epls.utility.media.plots import create_panels, encode_figure, plot_iteration_curve
from epls.utility.storage.curves import COLLECTION_TAG, HELD_OUT_GROUP, LOSS_GROUP, Point
from epls.utility.storage.tables import Rows, format_score_columns

type PointsByTag = Mapping[str, Sequence[Point]]


def build_learning_sections(
    iterations: Rows, reference: Rows, curves: PointsByTag
) -> Iterator[Section]:
    """Yield the score after each iteration, over the returns of collection, if it iterated."""
    if not iterations:
        return
    figure = plot_iteration_curve(iterations, reference)
    figure.set_size_inches(8, 3.6)
    if points := curves.get(COLLECTION_TAG):
        steps, returns = [x.step / 1000 for x in points], [x.value for x in points]
        axes = figure.axes[0]
        axes.plot(steps, returns, ".", color="C1", zorder=1, label="Collection, with exploration")
        axes.legend()
    rows = [
        {key: row[key] for key in ("iteration", "frames")} | format_score_columns(row)
        for row in iterations
    ]
    caption = "The score after each iteration. Intervals are over episodes."
    yield Section(
        "Learning",
        images={caption: encode_figure(figure)},
        collapsed_tables={"Every iteration": rows},
    )


def build_loss_sections(curves: PointsByTag) -> Iterator[Section]:
    """Yield each network's training loss and held-out loss terms, across all iterations."""
    images = {}
    for name in ("VAE", "MDRNN"):
        prefix = f"{HELD_OUT_GROUP}/{name}/"
        tags = [tag for tag in curves if tag.startswith(prefix) and "_after_" not in tag]
        titles = {f"{LOSS_GROUP}/{name}": "training loss"} | {
            x: x.removeprefix(prefix) for x in tags
        }
        if not (titles := {tag: x for tag, x in titles.items() if len(curves.get(tag, ())) > 1}):
            continue
        figure, panels = create_panels(len(titles), size=2.1)
        for axes, (tag, title) in zip(panels, titles.items(), strict=True):
            steps, values, _ = zip(*curves[tag], strict=True)
            axes.plot(steps, values, linewidth=1)
            axes.set(title=title, xlabel="Gradient steps")
        caption = f"The {name}'s training loss, and its terms on held-out episodes"
        images[caption] = encode_figure(figure)
    if images:
        yield Section("Losses", images=images)


def build_policy_training_section(plot_path: Path | None, validations: Rows) -> Section:
    """Show a policy's training plot and its validation table."""
    progress_keys = ("generation", "round", "frames")
    rows = [
        {key: row[key] for key in progress_keys if key in row} | format_score_columns(row)
        for row in validations
    ]
    images = {"The policy's training": plot_path.read_bytes()} if plot_path else {}
    title = "Evolution" if any("generation" in row for row in rows) else "Training"
    return Section(title, images=images, collapsed_tables={"Every validation": rows})
