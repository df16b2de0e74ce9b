"""The status line, and TensorBoard's curves across iterations and resumes."""

import io
import re
from pathlib import Path

import cue
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from test_rounds import ROUNDS, SMALL_ENCODER

from epls.experiments.trainers.rounds import RoundCollector
from epls.utility.runtime import progress
from epls.utility.runtime.logs import log_to_stderr
from epls.utility.runtime.progress import Phase, ProgressBar, track_progress


@pytest.fixture
def clock(monkeypatch):
    """A list whose one item is the time."""
    now = [0.0]
    monkeypatch.setattr(progress, "time", type("Time", (), {"monotonic": lambda: now[0]}))
    return now


def test_remaining_time_covers_the_whole_run_at_the_measured_speed(clock):
    phases = [Phase("train", 60), *(Phase("iterate", 100) for _ in range(3)), Phase("test", 30)]
    with track_progress(phases, is_shown=False) as run:
        assert run.format_line() == "train | about 06:30 left"
        with ProgressBar("VAE", 10) as bar:
            clock[0] += 180
            bar.update(10)
        run.begin_phase("iterate")
        assert run.estimate_remaining_seconds() == 2 * 330
        with ProgressBar("MDRNN", 10) as bar:
            clock[0] += 25
            bar.update(5)
            progress.report_score(12.34)
            assert run.format_line() == "iterate 1/3: MDRNN 50% | score 12.3 | about 03:05 left"
        run.begin_phase("iterate", 3)
        assert run.format_line().startswith("iterate 4/4")


def test_skipped_stage_does_not_count_as_fast_and_unknown_length_is_a_lower_bound(clock):
    with track_progress([Phase("a", 600), Phase("b", 60), Phase("c", 0, True)], False) as run:
        clock[0] += 1
        run.begin_phase("b")
        assert run.format_line() == "b | at least 01:00 left"


def test_terminal_gets_one_line_that_is_overwritten(monkeypatch):
    monkeypatch.setattr(
        "sys.stderr", stream := type("Tty", (io.StringIO,), {"isatty": lambda _: True})()
    )
    with log_to_stderr(), track_progress([Phase("train", 60)]), ProgressBar("VAE", 10) as bar:
        bar.update()
    assert "\rtrain | about 0" in stream.getvalue() and "\n" not in stream.getvalue()


def read_curves(name):
    events = EventAccumulator(f"runs/iterative_{name}/tensorboard/world_model").Reload()
    return {
        tag: [(x.step, x.value) for x in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }


def test_each_curve_is_continuous_across_iterations_and_equal_after_a_resume(
    run_cue, command, monkeypatch
):
    settings = ROUNDS | SMALL_ENCODER | {"game_arguments": {"form": "image"}}
    settings |= {"iterative_trainer": {"num_iterations": 2, "decisions": 40, "rounds": 2}}
    result = run_cue(settings | {"experiment_name": "Y", "test_suite.is_run_planning_tests": True})
    assert re.search(r"^generate_data.* left$", command.stderr, re.M)
    collect_before_epoch = RoundCollector.collect_before_epoch

    def interrupt_in_second_iteration(self, epoch):
        episodes = collect_before_epoch(self, epoch)
        if (len(self.model.metadata.iterations), epoch) == (2, 2):
            raise KeyboardInterrupt
        return episodes

    with monkeypatch.context() as patch:  # before any checkpoint, so an epoch is repeated
        patch.setattr(RoundCollector, "collect_before_epoch", interrupt_in_second_iteration)
        assert command.get_exit_status(cue.SETTINGS | settings) == 130
    run_cue(settings)
    assert (curves := read_curves("X")) == read_curves("Y")
    assert all((np.diff([step for step, _ in points]) > 0).all() for points in curves.values())
    assert min(curves) == "1_score/validation"
    assert curves[min(curves)] == [
        (x["frames"], x["mean"]) for x in result["iterate"]["iterations"]
    ]
    for name in (
        "2_collection/return",
        "3_loss/VAE",
        "5_learning_rate/MDRNN",
        "6_gradient_norm/MDRNN",
    ):
        assert len(curves[name]) == 5
    assert [step for step, _ in curves["3_loss/MDRNN"]] == [1, 4, 7, 10, 13]
    events = EventAccumulator("runs/iterative_Y/tensorboard/world_model").Reload()
    assert (
        b"mdrnn.hidden_units"
        in events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    )
    (directory,) = Path("runs/iterative_Y/tensorboard").glob("001_*")
    (text,) = (
        EventAccumulator(str(directory)).Reload().Tensors("random_start/benchmark/text_summary")
    )
    assert b"RHEA: score" in text.tensor_proto.string_val[0]
    run_cue(
        settings
        | {
            "seed": 1,
            "iterative_trainer.num_iterations": 1,
            "iterative_trainer": {"decisions": 40, "rounds": 2},
        }
    )
    assert len(read_curves("X")["1_score/validation"]) == 2
