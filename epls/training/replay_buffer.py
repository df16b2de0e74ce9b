"""The planner's episodes on disk. A model's validation rows name those that belong to it."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from epls.utility.storage.episodes import list_episode_paths
from epls.world_model.metadata import ModelMetadata


def format_tag(fingerprint: str, iteration: int) -> str:
    """Return the part of a file name that the episodes of one iteration share."""
    return f"{fingerprint[:8]}_iteration_{iteration:03}"


def list_tags(metadata: ModelMetadata) -> list[str]:
    """Return the tag of each finished iteration. Before 0.4.0 it derived from the lineage."""
    return [
        row.get("episodes", format_tag(metadata.fingerprint, row["iteration"]))
        for row in metadata.iterations[1:]
    ]


@dataclass(frozen=True)
class ReplayBuffer:
    """Files are named `<experiment>_<tag>_<seed>.npz` and found by tag, so renaming is safe."""

    directory: Path
    experiment_name: str
    max_size: int
    is_shared: bool
    """Whether the user chose the directory, which other experiments may then use too."""

    def find_paths(self, tag: str) -> dict[int, Path]:
        """Return the files of one iteration, by seed."""
        paths = sorted(self.directory.glob(f"[!.]*_{glob.escape(tag)}_*.npz"))
        return {
            int(seed): path for path in paths if (seed := path.stem.rpartition("_")[2]).isdigit()
        }

    def get_new_path(self, tag: str, seed: int) -> Path:
        return self.directory / f"{self.experiment_name}_{tag}_{seed}.npz"

    def list_paths(self, tags: list[str]) -> list[Path]:
        """Return the files of these iterations, oldest first."""
        return [path for tag in tags for _, path in sorted(self.find_paths(tag).items())]

    def trim_episodes(self, tags: list[str]) -> None:
        """Delete the files beyond `max_size`: those of replaced models first, then the oldest."""
        prefix = re.escape(self.experiment_name) if self.is_shared else ".*"
        pattern = re.compile(rf"{prefix}_[0-9a-f]{{8}}_iteration_\d+_\d+")
        own_paths = {
            path for path in list_episode_paths(self.directory) if pattern.fullmatch(path.stem)
        }
        current_paths = self.list_paths(tags)
        stale_paths = sorted(own_paths - set(current_paths), key=lambda path: path.stat().st_mtime)
        for path in own_paths.intersection([*stale_paths, *current_paths][: -self.max_size]):
            path.unlink()
