"""Writes the history tables and plot of an actor-learner run."""

from pathlib import Path

from matplotlib.axes import Axes

from epls.policies.training import HISTORY_PLOT
from epls.policies.vtrace.trainer_state import ActorLearnerState
from epls.utility.media.plots import create_panels, encode_figure, plot_scores
from epls.utility.storage.files import write_bytes
from epls.utility.storage.tables import Rows, write_table

_UNPLOTTED_COLUMNS = ("frames", "member", "training_score")


def write_history(directory: Path, trainer_state: ActorLearnerState) -> None:
    """Write the tables, and plot the validation score and the columns that vary.

    These are the losses for one member, and the ratings, hyperparameters and internal rewards for a
    population, whose lineage is also plotted.
    """
    rows, is_single_member = trainer_state.history, len(trainer_state.members) == 1
    write_table(directory / "policy_history.csv", rows)
    if not is_single_member:
        write_table(directory / "policy_lineage.csv", trainer_state.lineage)
    names = [
        name
        for name in dict.fromkeys(key for row in rows for key in row)
        if name not in _UNPLOTTED_COLUMNS
    ]
    names = [name for name in names if name.startswith("loss_") == is_single_member]
    names = [name for name in names if len({row.get(name) for row in rows}) > 1]
    panel_count = len(names) + 2 - is_single_member
    figure, (score_axes, *remaining_axes) = create_panels(panel_count, size=2.6)
    plot_scores(
        score_axes,
        [row["frames"] / 1e6 for row in trainer_state.validations],
        trainer_state.validations,
    )
    score_axes.set(title="Validation seeds", ylabel="Mean score")
    if not is_single_member:
        _draw_lineage(remaining_axes.pop(0), trainer_state)
    for axes, name in zip(remaining_axes, names, strict=True):
        _draw_by_member(axes, rows, name, len(trainer_state.members))
    figure.supxlabel("Millions of frames")
    write_bytes(directory / HISTORY_PLOT, encode_figure(figure))


def _draw_by_member(axes: Axes, rows: Rows, name: str, member_count: int) -> None:
    for member in range(member_count):
        member_rows = [row for row in rows if row["member"] == member and name in row]
        axes.plot(
            [row["frames"] / 1e6 for row in member_rows],
            [row[name] for row in member_rows],
            linewidth=1,
        )
    axes.set(title=name.replace("_", " "))
    values = [row[name] for row in rows if name in row]
    if 0 < 10 * min(values) < max(values):
        axes.set_yscale("log")
        axes.tick_params(which="minor", labelleft=False)


def _draw_lineage(axes: Axes, trainer_state: ActorLearnerState) -> None:
    for member in range(len(trainer_state.members)):
        axes.plot([0, trainer_state.frames / 1e6], [member, member])
    for replacement in trainer_state.lineage:
        arrow_head, arrow_tail = (
            (replacement["frames"] / 1e6, replacement[key]) for key in ("member", "parent")
        )
        axes.annotate(
            "",
            arrow_head,
            arrow_tail,
            arrowprops={"arrowstyle": "->", "color": f"C{replacement['parent']}"},
        )
    axes.set(title="Lineage: parent to copy", ylabel="Member")
    axes.yaxis.get_major_locator().set_params(integer=True)  # type: ignore[call-arg]
