import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
from conftest import format_set_arguments
from PIL import ImageGrab

from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.games.box_world.puzzles import TYPE
from epls.environment.games.box_world.simulator import BoxWorld, BridgeBoxWorld
from epls.environment.games.box_world.solver import solve_puzzle
from epls.play.screens import Keys

MAIN_SCRIPT = Path(__file__).parent.parent / "main.py"
ARROW_ORDER = ("left", "up", "right", "down")
PLAY_SETTINGS = {"is_play": True, "test_suite.is_run_planning_tests": False}


def read_video_frames(path):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


def test_visualization_does_not_change_episode_return(command):
    result = command({"is_play": True, "test_suite.trials": 1})
    assert (
        result["play"]["returns"] == result["planning_tests"]["planning_left_turn_test"]["returns"]
    )
    frames = read_video_frames(result["play"]["video"])
    assert len(frames) == 100
    red, green, blue = frames[50][36:436, 16:616].reshape(-1, 3).T
    assert ((red > 200) & (green > 170) & (blue < 90)).sum() > 100  # the selected plan, in yellow


def test_planner_drives_in_dream_and_temperature_changes_return(command):
    settings = PLAY_SETTINGS | {
        "is_dream_play": True,
        "planning.rolling_horizon.max_generations": 1,
    }
    low_temperature_return, high_temperature_return = (
        command(settings | {"simulated_environment.temperature": temperature})["play"]["returns"][0]
        for temperature in (0.3, 1.0)
    )
    assert low_temperature_return > 50 and low_temperature_return != high_temperature_return


def test_projected_path_matches_car_trajectory(config, game):
    with EpisodeRunner(
        game, 0, RolloutSettings(config.entry.get_scenario("planning_left_turn_test"))
    ) as episode_runner:
        hull, observer, labels = (
            episode_runner.env.car.hull,
            game.labels.create_observer(episode_runner.env),
            [],
        )
        start_position, heading = complex(*hull.position), hull.angle
        for _ in range(6):
            episode_runner.step(np.array([-0.3, 0.1]))
            labels.append(observer.labels())
        displacement = (complex(*hull.position) - start_position) * np.exp(-1j * heading) * 16.2
    expected = 0.5 + displacement.real / 1000, 0.75 - displacement.imag / 800
    assert expected[0] < 0.4
    assert game.rendering.project_paths(np.array([labels]), 100)[0, -1] == pytest.approx(
        expected, abs=0.03
    )


def play_manually(command, monkeypatch, settings, get_pressed_keys):
    """Run manual play in a fake window; `get_pressed_keys` maps a frame index to key presses."""

    class FakeWindow:
        def __init__(self, _):
            self.keys, self.frame_counter = Keys(), itertools.count()

        def show(self, view):
            self.keys.pressed += get_pressed_keys(next(self.frame_counter))

        def close(self):
            pass

    monkeypatch.setattr("epls.experiments.studies.play.Window", FakeWindow)
    for module in ("epls.experiments.studies.play", "epls.play.display"):
        monkeypatch.setattr(f"{module}.should_open_window", lambda _: True)
    return command(
        PLAY_SETTINGS | {"is_manual_control": True, "test_suite.scenarios": []} | settings
    )["play"]


@pytest.mark.parametrize(
    ("game", "simulator"),
    [
        ("epls/BridgeBoxWorld-v0", BridgeBoxWorld(bridge_chance=1.0)),
        ("epls/BoxWorld-v0", BoxWorld()),
    ],
)
def test_puzzle_waits_for_each_key_press_with_or_without_agent(
    command, monkeypatch, game, simulator
):
    (state,) = simulator.sample_initial_states([0])
    solution_keys = [ARROW_ORDER[action] for action in solve_puzzle(simulator, state)]
    keys_by_frame = {3 * step + 2: [key] for step, key in enumerate(solution_keys)}
    settings = {"game": game}
    result = play_manually(
        command, monkeypatch, settings, lambda frame: keys_by_frame.get(frame, [])
    )
    assert result["returns"] == [10 + (1 + ("Bridge" in game)) * state[TYPE]]


def test_holding_up_key_loses_to_trained_opponent(command, monkeypatch):
    settings = {"game": "epls/PongDuel-v0", "opponent": "FTW_PongDuel"}
    assert play_manually(command, monkeypatch, settings, lambda _: ["up"])["returns"][0] < -5


@pytest.fixture
def display():
    if not (shutil.which("Xvfb") and shutil.which("xdotool")):
        pytest.skip("needs Xvfb and xdotool")
    options = ["-displayfd", "1", "-screen", "0", "960x600x24", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(["Xvfb", *options], stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


class WindowDriver:
    """Runs `main.py` on an X display, sends it key events and captures its window."""

    def __init__(self, display, directory, settings):
        self.display, self.environment = display, os.environ | {"DISPLAY": display}
        self.environment.pop("SDL_VIDEODRIVER", None)
        self.bar_column = 171 if settings.get("is_dream_play") else 98  # dream frames are square
        arguments = [
            sys.executable,
            MAIN_SCRIPT,
            "--json",
            *format_set_arguments(PLAY_SETTINGS | settings),
        ]
        self.process = subprocess.Popen(
            arguments, cwd=directory, env=self.environment, stdout=subprocess.PIPE
        )
        self.wait_until(lambda: self.capture_screen()[36:436, 16:616, 1].mean() > 80)

    def run_xdotool(self, *arguments):
        subprocess.run(["xdotool", *arguments], env=self.environment, check=True)

    def capture_screen(self):
        return np.array(ImageGrab.grab(xdisplay=self.display))

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline and self.process.poll() is None
            time.sleep(0.05)

    def measure_speed_bar(self):
        """Return the height of the dashboard's white bar, in pixels."""
        return (self.capture_screen()[400:427, self.bar_column].min(axis=1) > 120).sum()

    def is_screen_static(self):
        before = self.capture_screen()
        time.sleep(0.4)
        return np.array_equal(before, self.capture_screen())

    def quit_and_get_result(self):
        self.run_xdotool("key", "q")
        output, _ = self.process.communicate(timeout=60)
        assert self.process.returncode == 0
        return json.loads(output)["play"]


@pytest.fixture
def open_window(display, tmp_path):
    drivers = []
    yield lambda settings: drivers.append(WindowDriver(display, tmp_path, settings)) or drivers[-1]
    for driver in drivers:
        driver.process.kill()


def test_key_events_drive_pause_restart_switch_control_and_quit(open_window):
    driver = open_window({"is_manual_control": True})
    time.sleep(1)
    assert driver.measure_speed_bar() <= 3
    driver.run_xdotool("keydown", "Up")
    driver.wait_until(lambda: driver.measure_speed_bar() > 6)
    driver.run_xdotool("keyup", "Up", "key", "space")
    driver.wait_until(driver.is_screen_static)
    driver.run_xdotool("key", "space")
    driver.wait_until(lambda: not driver.is_screen_static())
    driver.run_xdotool("key", "r")
    driver.wait_until(lambda: driver.measure_speed_bar() <= 3)
    driver.run_xdotool("key", "Tab")
    driver.wait_until(lambda: driver.measure_speed_bar() > 10)
    assert driver.quit_and_get_result()["returns"] == []


def test_key_events_drive_in_dream(open_window):
    driver = open_window({"is_manual_control": True, "is_dream_play": True, "play.episodes": 5})
    driver.run_xdotool("keydown", "Up")
    driver.wait_until(lambda: driver.measure_speed_bar() > 8)
    driver.run_xdotool("keyup", "Up", "keydown", "Down")
    driver.wait_until(lambda: driver.measure_speed_bar() <= 3)
    assert "video" not in driver.quit_and_get_result()
