"""Writes a study's tables, figures and report."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from epls.experiments.multirun.figures import plot_figures
from epls.experiments.multirun.summary import StudySummary
from epls.tests_custom.report import Section, render_report
from epls.utility.media.plots import encode_figure, use_literal_text
from epls.utility.numerics.statistics import format_score
from epls.utility.storage.files import write_bytes, write_json
from epls.utility.storage.tables import Rows, write_csv
from epls.utility.storage.text_tables import format_latex, format_markdown

RECORDS_FILE = "runs.json"


def write_outputs(directory: Path, summary: StudySummary) -> dict[str, Any]:
    """Write every file, and return the tables' rows by name."""
    rows_by_name = {
        "runs": summary.list_run_rows(),
        "scores": summary.list_score_rows(),
        "aggregates": summary.aggregate_rows,
        "improvement": summary.improvement_rows,
    }
    write_json(directory / RECORDS_FILE, summary.records)
    for name, rows in rows_by_name.items():
        write_csv(directory / f"{name}.csv", rows)
    display_rows = {
        "runs": [_format_run(row) for row in rows_by_name["runs"]],
        "scores": [_format_scores(row) for row in rows_by_name["scores"]],
        "aggregates": _format_aggregates(summary),
    }
    for name, rows in display_rows.items():
        columns = list(dict.fromkeys(key for row in rows for key in row)) or ["Variant"]
        cells = [columns, *([str(row.get(column, "")) for column in columns] for row in rows)]
        write_bytes(directory / f"{name}.md", format_markdown(cells).encode())
        write_bytes(directory / f"{name}.tex", format_latex(cells).encode())
    for path in directory.glob("figures/*"):
        path.unlink()
    curve_images: dict[str, bytes] = {}
    aggregate_images: dict[str, bytes] = {}
    with use_literal_text():
        for name, caption, figure in plot_figures(summary):
            images = curve_images if name.startswith("curves") else aggregate_images
            images[caption] = encode_figure(figure)
            for suffix in ("svg", "pdf"):
                write_bytes(
                    directory / "figures" / f"{name}.{suffix}", encode_figure(figure, suffix)
                )
    ranges = "; ".join(
        f"{game} from {_format_number(low)} to {_format_number(high)}"
        for game, (low, high) in summary.ranges.items()
    )
    sections = [
        Section(
            "Scores", "A run's score is its mean return over episodes.", display_rows["scores"]
        ),
        *([Section("Learning curves", images=curve_images)] if curve_images else []),
        Section(
            "Aggregates",
            f"Each game's range is mapped to 0 to 1: {ranges}." if ranges else "",
            display_rows["aggregates"],
            aggregate_images,
        ),
        Section("Runs", "Each row is one training run.", display_rows["runs"]),
    ]
    write_bytes(directory / "report.html", render_report(directory.name, sections).encode())
    return rows_by_name | {"score_ranges": summary.ranges}


def _format_run(row: Mapping[str, Any]) -> dict[str, Any]:
    cells = {name.capitalize(): row[name] for name in ("game", "variant", "seed", "episodes")}
    cells |= _format_mean_and_interval(row, "episodes")
    if row["proposal_alone"] is not None:
        cells["Policy alone"] = _format_number(row["proposal_alone"], mean=row["mean"])
    return cells | ({"Aids": row["aids"]} if row["aids"] else {})


def _format_scores(row: Mapping[str, Any]) -> dict[str, Any]:
    cells = {"Game": row["game"], "Variant": row["variant"], "Training seeds": row["seeds"]}
    cells |= _format_mean_and_interval(row, "seeds") | (
        {"Aids": row["aids"]} if row["aids"] else {}
    )
    names = [key.removeprefix("published ") for key in row if key.startswith("published ")]
    return cells | {f"{name} (published)": f"{row[f'published {name}']:g}" for name in names}


def _format_mean_and_interval(row: Mapping[str, Any], unit: str) -> dict[str, str]:
    if (std := row[f"std_over_{unit}"]) is None:
        return {"Mean": _format_number(row["mean"])}
    values = row["mean"], std, row[f"ci95_low_over_{unit}"], row[f"ci95_high_over_{unit}"]
    mean, std, low, high = (_format_number(value, std=std, mean=row["mean"]) for value in values)
    return {
        f"Mean ± std over {unit}": f"{mean} ± {std}",
        f"95% interval over {unit}": f"{low} to {high}",
    }


def _format_aggregates(summary: StudySummary) -> Rows:
    rows_by_variant: dict[str, dict[str, str]] = {}
    options = {"mean": 1, "min_decimals": 3} if summary.ranges else {}
    for row in summary.aggregate_rows:
        cells = rows_by_variant.setdefault(row["variant"], {"Variant": row["variant"]})
        name, value = row["statistic"].capitalize(), row["value"]
        if row["ci95_low_over_seeds"] is None:
            cells[name] = _format_number(value, **options)
            continue
        bounds: Sequence[float] = row["ci95_low_over_seeds"], row["ci95_high_over_seeds"]
        text, low, high = (
            _format_number(x, std=bounds[1] - bounds[0], **options) for x in (value, *bounds)
        )
        cells[f"{name} (95% interval over seeds)"] = f"{text} ({low} to {high})"
    return list(rows_by_variant.values())


def _format_number(value: float, **options: Any) -> str:
    """Like `format_score`, with a typographic minus sign."""
    return re.sub("^-", "\N{MINUS SIGN}", format_score(value, **options))
