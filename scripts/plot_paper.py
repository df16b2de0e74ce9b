"""Plots the original paper's curves for World_Model_Paper: by iteration, horizon and generations.

python -m scripts.plot_paper

It reads docs/studies/paper.csv and docs/presets/paper_train, and writes docs/media/paper.png.
"""

import csv
import re
from pathlib import Path
from typing import Any

from epls.utility.media.plots import create_figure, encode_figure, plot_scores
from epls.utility.storage.files import write_bytes


def read_summaries(path: str, key: str, interval_suffix: str = "") -> dict[str, dict[str, Any]]:
    """Return each CSV row's mean and 95% interval, by its value in the column `key`."""
    return {
        row[key]: {
            "mean": float(row["mean"]),
            "ci95": [float(row[f"ci95_{end}{interval_suffix}"]) for end in ("low", "high")],
        }
        for row in csv.DictReader(Path(path).read_text(encoding="utf-8-sig").splitlines())
    }


def main() -> None:
    variants = read_summaries("docs/studies/paper.csv", "variant", "_over_episodes")
    sweeps = [
        (
            "Iteration",
            r"(\d+)",
            read_summaries("docs/presets/paper_train/iterations.csv", "iteration"),
        ),
        ("Horizon", r"Horizon (\d+)", variants),
        ("Generations", r"(\d+) generations", variants),
    ]
    figure, panels = create_figure(len(sweeps), size=3.2)
    for axes, (label, pattern, summaries) in zip(panels, sweeps, strict=True):
        summary_by_value = {
            int(match[1]): summary
            for name, summary in summaries.items()
            if (match := re.search(pattern, name))
        }
        values = sorted(summary_by_value)
        plot_scores(axes, values, [summary_by_value[value] for value in values])
        axes.set(xlabel=label, xticks=values, ylim=(0, 1000))
    write_bytes(Path("docs/media/paper.png"), encode_figure(figure))


if __name__ == "__main__":
    main()
