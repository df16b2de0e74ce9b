"""The status line of a run: its stage, its latest score and its remaining time."""

import logging
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Self

from tqdm import tqdm

from epls.utility.numerics.statistics import format_score

_TERMINAL_REFRESH_SECONDS, _LOG_REFRESH_SECONDS = 0.5, 15.0
_MIN_RELIABLE_FRACTION = 0.05  # of a bar; start-up dominates the rate of a smaller one
_OVERRUN_FRACTION = 0.25  # of its elapsed time, which a phase that is late is assumed to need yet


@dataclass
class Phase:
    """A stage, or one of its iterations."""

    name: str
    nominal_seconds: float
    """A rough duration, which the measured speed of the earlier phases corrects."""
    is_open_ended: bool = False
    """Whether it may last, or repeat, for much longer."""
    measured_seconds: float | None = None
    """Its duration, if it was done in full by this run."""


@dataclass
class ProgressBar:
    """Counts the units of one task. As a context manager, it appears in the status line."""

    title: str
    """Empty to hide the task."""
    total: int
    initial: int = 0
    count: int = field(default=0, init=False)
    _start_time: float = field(default_factory=lambda: time.monotonic(), init=False)
    _update_time: float = field(default=0.0, init=False)

    def __enter__(self) -> Self:
        if self.title and self.total and (progress := _active_progress.get()):
            progress.bars.append(self)
            progress.is_resumed |= self.initial > 0
            if len(progress.bars) == 1:
                progress.draw_line()
        return self

    def __exit__(self, *_: object) -> None:
        if progress := _active_progress.get():
            progress.bars = [bar for bar in progress.bars if bar is not self]
            progress.has_worked |= self.count > 0

    def update(self, count: int = 1) -> None:
        self.count, self._update_time = self.count + count, time.monotonic()

    @property
    def fraction(self) -> float:
        return min((self.initial + self.count) / self.total, 1)

    def estimate_remaining_seconds(self) -> float:
        if not self.count:
            return 0.0
        duration = (self._update_time - self._start_time) * (self.total - self.initial) / self.count
        return max(self._start_time + duration - time.monotonic(), 0)


class RunProgress:
    """Tracks a run through `phases`, and estimates the time that all of them still need."""

    def __init__(self, phases: Sequence[Phase]) -> None:
        self.phases, self.index = list(phases), 0
        self.bars: list[ProgressBar] = []
        self.score: float | None = None
        self.has_worked = self.is_resumed = False
        self.draw_line: Callable[[], None] = lambda: None
        self._start_time = time.monotonic()

    def begin_phase(self, name: str, repetition: int = 0) -> None:
        """Move to a phase called `name`. One that was not planned so often is repeated."""
        indices = [index for index, phase in enumerate(self.phases) if phase.name == name]
        if not indices or indices[repetition : repetition + 1] == [self.index]:
            return
        if self.has_worked and not self.is_resumed:
            self.phases[self.index].measured_seconds = time.monotonic() - self._start_time
        last_phase = self.phases[indices[-1]]
        for _ in range(repetition + 1 - len(indices)):
            phase = Phase(name, last_phase.nominal_seconds, last_phase.is_open_ended)
            self.phases.insert(indices[-1] + 1, phase)
        self.index, self._start_time = indices[0] + repetition, time.monotonic()
        self.has_worked = self.is_resumed = False

    def estimate_remaining_seconds(self) -> float:
        """Blend the current phase's expected duration with the rate of its outermost bar."""
        phase, elapsed = self.phases[self.index], time.monotonic() - self._start_time
        remaining = max(self._predict_duration(phase) - elapsed, elapsed * _OVERRUN_FRACTION)
        for bar in self.bars[:1]:
            bar_seconds = bar.estimate_remaining_seconds()
            # Early in a bar its rate is noisy, and other bars of the phase may follow it.
            weight = (
                min(4 * bar.count / bar.total, 1) if bar_seconds > elapsed / 4 else bar.fraction
            )
            remaining = weight * bar_seconds + (1 - weight) * remaining
            if bar.count >= _MIN_RELIABLE_FRACTION * bar.total:
                remaining = max(remaining, bar_seconds)
        is_first = not self.is_resumed and not self._list_measured_phases(phase.name)
        return remaining + sum(
            elapsed + remaining if is_first and x.name == phase.name else self._predict_duration(x)
            for x in self.phases[self.index + 1 :]
        )

    def format_line(self) -> str:
        phase, names = self.phases[self.index], [phase.name for phase in self.phases]
        stage = phase.name
        if (count := names.count(phase.name)) > 1:
            stage += f" {self.index - names.index(phase.name) + 1}/{count}"
        parts = [stage + "".join(f": {bar.title} {bar.fraction:.0%}" for bar in self.bars[:1])]
        parts += [] if self.score is None else [f"score {format_score(self.score)}"]
        is_lower_bound = any(phase.is_open_ended for phase in self.phases[self.index + 1 :])
        is_lower_bound |= phase.is_open_ended and (count > 1 or not self.bars)
        duration = tqdm.format_interval(self.estimate_remaining_seconds())
        return " | ".join([*parts, f"{'at least' if is_lower_bound else 'about'} {duration} left"])

    def _list_measured_phases(self, name: str | None = None) -> list[Phase]:
        return [x for x in self.phases if x.measured_seconds and name in (None, x.name)]

    def _predict_duration(self, phase: Phase) -> float:
        """Scale the nominal duration as for earlier phases of that name, or else as for all."""
        if same_phases := self._list_measured_phases(phase.name):
            return same_phases[-1].measured_seconds or 0
        phases = self._list_measured_phases()
        # The added minute keeps a few short phases, which are mostly start-up, from deciding.
        measured_seconds = 60 + sum(x.measured_seconds or 0 for x in phases)
        nominal_seconds = 60 + sum(x.nominal_seconds for x in phases)
        return phase.nominal_seconds * measured_seconds / nominal_seconds


_active_progress = ContextVar[RunProgress | None]("progress", default=None)


def begin_phase(name: str, repetition: int = 0) -> None:
    if progress := _active_progress.get():
        progress.begin_phase(name, repetition)


def report_score(score: float) -> None:
    if progress := _active_progress.get():
        progress.score = score


@contextmanager
def track_progress(phases: Sequence[Phase], is_shown: bool = True) -> Iterator[RunProgress]:
    """Keep one status line on stderr. A file gets a new line at intervals instead."""
    token = _active_progress.set(progress := RunProgress(phases))
    try:
        if is_shown and logging.getLogger("epls").isEnabledFor(logging.INFO):
            with _refresh_line(progress):
                yield progress
        else:
            yield progress
    finally:
        _active_progress.reset(token)


@contextmanager
def _refresh_line(progress: RunProgress) -> Iterator[None]:
    stream, has_exited = sys.stderr, threading.Event()
    is_terminal = stream.isatty()
    interval = _TERMINAL_REFRESH_SECONDS if is_terminal else _LOG_REFRESH_SECONDS

    def draw_line() -> None:
        if is_terminal:
            line.set_description_str(progress.format_line())
        else:
            tqdm.write(f"{progress.format_line()}\n", stream, end="")

    def draw_repeatedly() -> None:
        while not has_exited.wait(interval):
            draw_line()

    options = {"bar_format": "{desc}", "leave": False, "dynamic_ncols": True}
    with tqdm(file=stream, disable=not is_terminal, **options) as line:  # type: ignore[call-overload]
        progress.draw_line = draw_line
        draw_line()
        (thread := threading.Thread(target=draw_repeatedly, daemon=True)).start()
        try:
            yield
        finally:
            has_exited.set()
            thread.join()
