"""Result tables as CSV and JSON."""

import csv
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from epls.utility.storage.files import write_atomically, write_json

Rows = Sequence[Mapping[str, Any]]


def format_score_columns(summary: Mapping[str, Any]) -> dict[str, Any]:
    """Flatten a `summarize_scores` result to table columns."""
    low, high = summary["ci95"] or (None, None)
    return {"mean": summary["mean"], "std": summary["std"], "ci95_low": low, "ci95_high": high}


def format_task_columns(result: Mapping[str, Any]) -> dict[str, Any]:
    """Return a benchmark's mean objective and its violation rate, if it measured them."""
    objective = result.get("metrics", {}).get("objective", {}).get("mean")
    columns = {"objective": objective, "violation_rate": result.get("violation_rate")}
    return {name: value for name, value in columns.items() if value is not None}


def write_table(path: Path, rows: Rows) -> None:
    """Write `rows` as CSV to `path`, and as JSON to the same path with the suffix .json."""
    write_csv(path, rows)
    write_json(path.with_suffix(".json"), rows)


def write_csv(path: Path, rows: Rows) -> None:
    """Write `rows` atomically. The columns are the union of the rows' keys."""
    # The byte-order mark tells Excel that this is UTF-8.
    with (
        write_atomically(path) as partial_path,
        partial_path.open("w", encoding="utf-8-sig", newline="") as file,
    ):
        writer = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        writer.writeheader()
        writer.writerows(
            {key: _escape_formula(value) for key, value in row.items()} for row in rows
        )


def _escape_formula(value: Any) -> Any:
    """Prefix an apostrophe to a string that a spreadsheet would evaluate (CSV injection)."""
    is_formula = isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{value}" if is_formula else value
