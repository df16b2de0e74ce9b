from pathlib import Path

import cue
import pytest
from conftest import NO_TRAINING

from epls.environment.episode_runner import RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.experiments.config_loading import build_config
from epls.experiments.experiment import MODEL_FILE
from epls.experiments.factories import build_game
from epls.experiments.trainers.validation import find_best_iteration
from epls.utility.storage.curves import COLLECTION_TAG, VALIDATION_TAG, Curves
from epls.world_model.model import WorldModel

UNLIMITED = {
    "data_generator": {"fixed_cores": 1},
    "iterative_trainer": {"num_iterations": 2, "max_epochs": 1},
    "test_suite.is_run_planning_tests": False,
}
ITERATE = {"is_iterative_train_mdrnn": True}
SKIP = {"name": "MaxAndSkipObservation", "arguments": {"skip": 3}}


@pytest.fixture(autouse=True)
def clear_step_log():
    cue.step_log.clear()


@pytest.mark.parametrize(
    ("budget", "settings", "arguments"),
    [
        (101, {}, {}),
        (333, ITERATE | {"action_repeat": 4}, {}),
        (200, ITERATE, {"max_episode_steps": 1000}),
        (250, ITERATE | {"wrappers": [SKIP]}, {"max_episode_steps": -1}),
    ],
)
def test_learning_uses_exactly_the_budget(run_cue, budget, settings, arguments):
    result = run_cue(UNLIMITED | settings | {"max_environment_steps": budget}, **arguments)
    assert len(cue.step_log) == budget == result.get("iterate", result["generate_data"])["frames"]


def test_budgeted_collection_shows_one_progress_bar(run_cue, command):
    run_cue(UNLIMITED | {"max_environment_steps": 105})
    assert command.stderr.count("generate_data: Collecting 0%") == 1


def test_episode_that_the_budget_cuts_short_is_on_no_curve(run_cue):
    """Every step earns at least 1,000, so a partial return would be far below a whole one."""

    run_cue(UNLIMITED | ITERATE | {"max_environment_steps": 173}, offset=1001)
    rows = WorldModel.load(Path("runs/iterative_X", MODEL_FILE)).metadata.iterations
    assert min(row["mean"] for row in rows) < 1000 * cue.LENGTH
    curves = Curves.read(Path("runs/iterative_X/tensorboard/world_model")).join_segments()
    points = [*curves[COLLECTION_TAG], *curves.get(VALIDATION_TAG, ())]
    assert min(point.value for point in points) >= 1000 * cue.LENGTH


def test_budget_above_the_demand_is_only_a_cap(run_cue):
    result = run_cue(ITERATE | {"max_environment_steps": 10**6})
    assert result["iterate"]["frames"] == (4 + 2 + 2 + 2) * cue.LENGTH


def test_budgeted_run_is_independent_of_workers_and_resumes(run_cue):
    settings = UNLIMITED | {"max_environment_steps": 295}
    expected = run_cue(settings)["train_mdrnn"]["held_out"]
    for path in sorted(Path("runs/X/data").iterdir())[::-4]:
        path.unlink()
    assert run_cue(settings)["train_mdrnn"]["held_out"] == expected
    parallel_settings = {"experiment_name": "Y", "data_generator": {"fixed_cores": 2}}
    assert run_cue(settings | parallel_settings)["train_mdrnn"]["held_out"] == expected


def test_stored_data_or_model_beyond_the_budget_is_refused(run_cue, command):
    run_cue({"data_generator": {"rollouts": 11, "fixed_cores": 1}})
    settings = cue.SETTINGS | NO_TRAINING | {"max_environment_steps": 100}
    for flag in ("is_train_mdrnn", "is_iterative_train_mdrnn"):
        assert "took 110 environment steps" in command.get_error(settings | {flag: True})


def test_frames_that_a_reset_plays_stay_within_the_budget():
    game = build_game(build_config({"game": "VizdoomTakeCover-v1"}), 4)
    for max_frames in (30, game.training.max_start_frames + 10):
        settings = RolloutSettings(None, max_frames=max_frames)
        for episode in play_episodes(game, game.training.create_explorer(0), [1, 2], settings):
            assert 0 < episode.info.frames_played <= max_frames


def test_partial_validation_return_selects_no_earlier_model():
    rows = [{"iteration": index, "mean": mean} for index, mean in enumerate([1, 9, 2])]
    assert find_best_iteration(rows) == 1
    assert find_best_iteration([*rows[:2], rows[2] | {"is_partial": True}]) == 2
    assert find_best_iteration([rows[0], rows[1] | {"is_partial": True}, rows[2]]) == 2
