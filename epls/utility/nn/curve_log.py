"""Logs one segment of an experiment's curves, so that TensorBoard shows each as one line."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.tensorboard import SummaryWriter
from torch.utils.tensorboard.summary import hparams

from epls.utility.nn.event_writer import open_event_writer
from epls.utility.runtime.progress import report_score
from epls.utility.storage.curves import (
    COLLECTED_SCORE_TAG,
    LOSS_GROUP,
    VALIDATION_TAG,
    Curves,
    Point,
    Segment,
)

_WRITE_INTERVAL_SECONDS = 5


class CurveLog:
    """Adds points to the segment of rank `rank`. A step that it already has is skipped."""

    def __init__(
        self, directory: Path, curves: Curves, rank: int, writer: SummaryWriter, seconds: float
    ) -> None:
        """`seconds` is the segment's training time so far."""
        self.directory, self.curves, self.rank, self._writer = directory, curves, rank, writer
        self._segment, self._write_time = curves.segments[rank], time.monotonic()
        self._start_time = self._write_time - seconds

    def add_point(self, tag: str, step: int, value: float) -> None:
        points, now = self._segment.points.setdefault(tag, []), time.monotonic()
        if points and step <= points[-1].step:
            return
        points.append(Point(step, float(value), now - self._start_time))
        self._writer.add_scalar(tag, value, step)
        if now - self._write_time > _WRITE_INTERVAL_SECONDS:
            self.curves.write(self.directory)
            self._writer.flush()
            self._write_time = now

    def add_score(self, tag: str, frame_count: int, score: float) -> None:
        """Add a point, and show it in the status line."""
        self.add_point(tag, frame_count, score)
        report_score(score)

    def count_earlier_steps(self, network_name: str) -> int:
        """Return the gradient steps of that network in the earlier segments."""
        return self.curves.find_last_step(f"{LOSS_GROUP}/{network_name}", self.rank)

    def add_images(self, tag: str, images: np.ndarray, step: int) -> None:
        """Log `images` (n, height, width, 3), in a run of their own that is never rewritten."""
        with open_event_writer(self.directory.with_name("images"), None) as writer:
            writer.add_images(tag, images, step, dataformats="NHWC")


@contextmanager
def open_curve_log(
    directory: Path,
    curves: Curves,
    rank: int,
    key: str,
    hyperparameters: Mapping[str, Any],
    elapsed_seconds: float = 0.0,
) -> Iterator[CurveLog]:
    """Continue the segment of rank `rank` if it has this `key`, or else replace it.

    The events in `directory` are written anew, since TensorBoard can purge only by one step for all
    tags. `elapsed_seconds` is the time that the segment has taken before this call.
    """
    if rank not in curves.segments or curves.segments[rank].key != key:
        curves.segments[rank] = Segment(key)
    for path in directory.glob("events.out.tfevents.*"):
        path.unlink()
    with open_event_writer(directory) as writer:
        points_by_tag = curves.join_segments()
        origin = time.time() - sum(segment.seconds for segment in curves.segments.values())
        for tag, points in points_by_tag.items():
            for step, value, seconds in points:
                writer.add_scalar(tag, value, step, walltime=origin + seconds)
        metrics = dict.fromkeys([VALIDATION_TAG, COLLECTED_SCORE_TAG], 0)
        for summary in hparams(dict(hyperparameters), metrics):
            assert writer.file_writer
            writer.file_writer.add_summary(summary)
        seconds = curves.segments[rank].seconds + elapsed_seconds
        try:
            yield CurveLog(directory, curves, rank, writer, seconds)
        finally:
            curves.write(directory)
