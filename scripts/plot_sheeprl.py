"""Plots the returns of EPLS's and SheepRL's training episodes against minutes.

python -m scripts.plot_sheeprl

It reads the files under docs/presets/dmc100k, and writes docs/media/sheeprl.png.
"""

from pathlib import Path

import numpy as np

from epls.utility.media.plots import create_figure, encode_figure
from epls.utility.storage.files import read_json, write_bytes

RESULTS_DIRECTORY = Path("docs/presets/dmc100k")


def main() -> None:
    task_directories = sorted((RESULTS_DIRECTORY / "sheeprl").iterdir())
    figure, panels = create_figure(len(task_directories), size=3.8)
    for axes, directory in zip(panels, task_directories, strict=True):
        rows = read_json(RESULTS_DIRECTORY / "pixels" / directory.name / "seed_0/iterations.json")
        rounds = [point for row in rows[1:] for point in row["rounds"]]
        minutes = np.interp(  # only whole iterations are timed
            [point["frames"] for point in rounds],
            [row["frames"] for row in rows],
            np.cumsum([row["seconds"] for row in rows]) / 60,
        )
        axes.plot(minutes, [point["mean"] for point in rounds], ".-", label="EPLS")
        episodes = np.loadtxt(directory / "episodes.csv", delimiter=",", skiprows=1)
        axes.plot(*episodes.T, ".", label="SheepRL's DreamerV3")
        axes.set(title=directory.name, xlabel="Minutes on one core", ylabel="Training return")
        axes.grid(alpha=0.3)
    panels[0].legend()
    write_bytes(Path("docs/media/sheeprl.png"), encode_figure(figure))


if __name__ == "__main__":
    main()
