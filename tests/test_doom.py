import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import vizdoom
from conftest import format_set_arguments

from epls import make_env
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.lockstep import play_episodes
from epls.environment.scenario import Scenario
from epls.experiments.config_loading import build_config
from epls.experiments.factories import build_game

MAIN_SCRIPT = Path(__file__).parent.parent / "main.py"
TAKE_COVER = {"game": "VizdoomTakeCover-v1", "test_suite.scenarios": []}


@pytest.fixture(scope="module")
def take_cover():
    return build_game(build_config({"game": TAKE_COVER["game"]}), 4)


def test_random_policy_survival_time_matches_published_score(take_cover):
    rng, scores = np.random.default_rng(0), []
    take_cover = build_game(build_config({"game": take_cover.id}), 1)
    for seed in range(40):
        with EpisodeRunner(take_cover, seed, RolloutSettings(Scenario("any"))) as episode_runner:
            while not episode_runner.is_done:
                episode_runner.step(np.eye(3)[rng.integers(3)])
            scores.append(episode_runner.score)
    assert 160 < np.mean(scores) < 260


def test_pretrained_model_dodges_and_passes_model_tests(command):
    settings = {
        "test_suite.is_run_model_tests": True,
        "test_suite.trials": 4,
        "test_suite.is_score_proposal": False,
    }
    result = command(TAKE_COVER | settings | {"test_suite.is_stock_environment": False})
    summary = result["planning_tests"]["random_takecover"]
    assert summary["mean"] > 1000 and max(summary["returns"]) <= 2100
    assert result["model_tests"]["failed"] == 0
    dream_play = {"is_play": True, "is_dream_play": True, "test_suite.is_run_planning_tests": False}
    random_planner = {"planning.planning_agent": "RANDOM"}
    # Dream episodes terminate too.
    assert command(TAKE_COVER | dream_play | random_planner)["play"]["returns"][0] < 2000


def test_invulnerability_ends_after_start_wait_and_threat_labels_precede_death(take_cover):
    for seed in range(1_000_000, 1_000_006):
        (episode,) = play_episodes(
            take_cover, take_cover.training.create_explorer(0), [seed], RolloutSettings(None)
        )
        assert episode.info.is_terminated and episode.info.frames_played > episode.info.score
        frontal_threat_indices = [
            take_cover.labels.names.index(f"threat_8_{x}") for x in ("-32", "+0", "+32")
        ]
        assert episode.labels[-3:-1, frontal_threat_indices].max() > 0.2


def test_mirroring_preserves_correlation_of_actions_and_acceleration(take_cover):
    (episode,) = play_episodes(
        take_cover, take_cover.training.create_explorer(3), [1_000_000], RolloutSettings(None)
    )
    mirrored = (
        take_cover.symmetry.mirror_actions(episode.actions),
        take_cover.symmetry.mirror_labels(episode.labels),
    )
    for actions, labels in [(episode.actions, episode.labels), mirrored]:
        leftward_acceleration = np.diff(labels[:, take_cover.labels.names.index("velocity")])
        assert np.corrcoef(actions[:, 2] - actions[:, 1], leftward_acceleration)[0, 1] > 0.3


def test_episode_timeout_truncates_without_terminating():
    settings = {"game": "VizdoomHealthGathering-v1", "game_arguments": {"episode_timeout": 42}}
    game = build_game(build_config(settings), 4)
    (episode,) = play_episodes(
        game, game.training.create_explorer(0), [1_000_000], RolloutSettings(None)
    )
    assert not episode.info.is_terminated and episode.observations["image"][-1].std() > 1
    assert episode.info.frames_played == episode.info.score == 42


def test_timeout_is_truncation_unless_player_dies_on_last_tic():
    with make_env("VizdoomBasic-v1", episode_timeout=3) as env:
        for command, expected_flags in (("", (False, True)), ("kill", (True, False))):
            env.reset(seed=0)
            assert env.step(0)[2:4] == env.step(0)[2:4] == (False, False)
            env.unwrapped.game.send_game_command(command)
            assert env.step(0)[2:4] == expected_flags


def test_won_map_has_same_frame_count_in_simulator_and_stock_environment():
    game, frame_counts = build_game(build_config({"game": "VizdoomBasic-v1"}), 4), []
    for is_stock in (False, True):
        rng = np.random.default_rng(0)
        with EpisodeRunner(game, 1, RolloutSettings(Scenario("any"), is_stock)) as episode_runner:
            while not episode_runner.is_done:
                episode_runner.step(np.eye(4)[rng.integers(4)])
            assert episode_runner.is_terminated
            frame_counts.append(episode_runner.frames_played)
    assert frame_counts[0] == frame_counts[1] > 0


def test_config_path_is_relative_to_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("maps").mkdir()
    shutil.copy(Path(vizdoom.scenarios_path, "basic.wad"), "maps/mine.wad")
    config_text = Path(vizdoom.scenarios_path, "basic.cfg").read_text()
    Path("maps/mine.cfg").write_text(config_text.replace("basic.wad", "mine.wad"))
    with make_env("VizdoomBasic-v1", scenario_config_file="maps/mine.cfg") as env:
        env.reset(seed=0)
        assert Path(env.unwrapped.game.get_doom_scenario_path()).samefile("maps/mine.wad")


def test_running_engine_has_no_shared_memory_files_to_leak():
    with make_env("VizdoomBasic-v1") as env:
        env.reset(seed=0)
        assert not list(Path("/dev/shm").glob(f"*{env.unwrapped.game.get_instance_id()}"))


@pytest.mark.skipif(sys.platform != "linux", reason="signals a process group")
@pytest.mark.parametrize(
    ("signal_number", "core_count", "exit_code"),
    [
        (signal.SIGTERM, 1, 143),
        (signal.SIGINT, 2, 130),
        (signal.SIGKILL, 2, -signal.SIGKILL),
    ],
)
def test_signal_leaves_no_engine_processes_or_temporary_files(
    tmp_path, signal_number, core_count, exit_code
):
    working_directory, temporary_directory = tmp_path / "work", tmp_path / "temporary"
    working_directory.mkdir()
    temporary_directory.mkdir()
    settings = TAKE_COVER | {"is_generate_data": True, "data_generator.fixed_cores": core_count}
    process = psutil.Popen(
        [sys.executable, MAIN_SCRIPT, *format_set_arguments(settings)],
        cwd=working_directory,
        env=os.environ | {"TMPDIR": str(temporary_directory)},
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell may ignore it
    )
    while len(list(working_directory.glob("runs/*/data/*.npz"))) < 16:
        assert process.poll() is None
        time.sleep(0.1)
    descendants = process.children(recursive=True)
    engine_commands = [child.cmdline() for child in descendants if child.name() == "vizdoom"]
    assert engine_commands
    # Ctrl-C and schedulers signal the whole process group.
    (os.kill if signal_number == signal.SIGKILL else os.killpg)(process.pid, signal_number)
    assert "Traceback" not in process.communicate(timeout=30)[1] and process.returncode == exit_code
    _, alive = psutil.wait_procs(descendants, timeout=3)
    assert [child for child in alive if child.status() != psutil.STATUS_ZOMBIE] == []
    assert [path.name for path in working_directory.iterdir()] == ["runs"]
    assert not list(temporary_directory.glob("epls*"))
    for arguments in engine_commands:
        assert not list(
            Path("/dev/shm").glob(f"*{arguments[arguments.index('+viz_instance_id') + 1]}")
        )
