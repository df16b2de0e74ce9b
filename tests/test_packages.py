"""The optional game packages, on the real libraries. A test is skipped without its library."""

import importlib.util
import os
import re
import shlex
import subprocess
import sys
import tomllib
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec

import epls
from epls.environment.episode_runner import RolloutSettings
from epls.environment.gymnasium_specs import resolve_game_version
from epls.environment.lockstep import play_episodes
from epls.environment.registry import find_game_entry, get_game_entries
from epls.environment.scenario import Scenario
from epls.experiments.config_loading import build_config
from epls.experiments.game_factory import assemble_game
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.versions import get_versions

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:dm_control")

ROOT = Path(__file__).parent.parent
WALKER, ROBOT = "dm_control/walker-walk-v0", "InvertedPendulum-v5"
MODULES_BY_GAME = {
    "ALE/Pong-v5": "ale_py",
    WALKER: "dm_control",
    ROBOT: "mujoco",
    "MiniGrid-Empty-Random-5x5-v0": "minigrid",
    "highway-fast-v0": "highway_env",
}


def skip_unless_installed(module_name):
    if not importlib.util.find_spec(module_name):
        pytest.skip(f"{module_name} is not installed")


def create_game(game_id, action_repeat=1, **arguments):
    config = build_config({"game": game_id, "game_arguments": arguments})
    return assemble_game(config, action_repeat)


def create_factory(game_id, always_renders):
    skip_unless_installed(MODULES_BY_GAME.get(game_id, "dm_control"))
    factory = create_game(game_id).env_factory
    factory.always_renders = always_renders
    return factory


def play_episode(game, max_decisions=None):
    settings = RolloutSettings(Scenario("test"), is_stock=True, max_decisions=max_decisions)
    return play_episodes(game, game.training.create_explorer(0), [3], settings)[0]


def render_first_frame(factory, seed=0):
    with factory.make_stock(is_rendered=True) as env:
        env.reset(seed=seed)
        return env.render()


def run_python(script, **variables):
    """Return the stdout of `script`, run without a display or a chosen driver."""
    pattern = re.compile("DISPLAY|^SDL_|MUJOCO_GL|PYOPENGL_PLATFORM")
    inherited = {name: value for name, value in os.environ.items() if not pattern.search(name)}
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, cwd=ROOT, env=inherited | variables, text=True)


@pytest.fixture(scope="module")
def worker_pool():
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        yield pool


@pytest.mark.parametrize("game_id", MODULES_BY_GAME)
def test_unversioned_id_plays_and_renders_identically_in_spawned_worker(game_id, worker_pool):
    skip_unless_installed(MODULES_BY_GAME[game_id])
    game = create_game(game_id.rpartition("-v")[0])
    assert game.id == game_id
    assert play_episode(game, max_decisions=2).info.decisions == 2
    frame = render_first_frame(game.env_factory)
    assert frame.dtype == np.uint8 and frame.std() > 5
    assert np.array_equal(frame, worker_pool.submit(render_first_frame, game.env_factory).result())


@pytest.mark.parametrize(
    ("game_id", "settings", "expected_line"),
    [
        ("ALE/Pong-v5", {}, "frame skip is 4, so a decision lasts 4 frames"),
        (WALKER, {}, "Observes orientations: vector"),
        (WALKER, {"real_environment.observation": "pixels"}, "Observes render: image"),
        (ROBOT, {}, "Observes observation: vector, float64 (4,)"),
        ("MiniGrid-Empty-Random-5x5-v0", {}, "Observes image: categorical"),
        ("highway-fast-v0", {"data_generator.rollouts": 2}, "vector, float32 (5, 5)"),
    ],
)
def test_world_model_trains_on_package_within_budget(
    run_cue, command, game_id, settings, expected_line
):
    skip_unless_installed(MODULES_BY_GAME[game_id])
    limits = {"max_environment_steps": 120, "test_suite.is_run_planning_tests": False}
    result = run_cue({"game": game_id} | limits | settings)
    assert expected_line in command.stderr and "is constant in all" not in command.stderr
    assert 0 < result["generate_data"]["frames"] <= 120
    env = epls.make_env(game_id, is_rendered="pixels" in settings.values())
    observation, _ = env.reset(seed=0)
    action = epls.load_agent("X").act(env.render() if env.render_mode else observation)
    assert env.action_space.contains(action)


@pytest.mark.parametrize("module_name", ["ale_py", "minigrid", "highway_env"])
def test_entry_matches_package_ids_before_and_after_import(module_name, monkeypatch):
    pytest.importorskip(module_name)
    game_ids = [
        game_id
        for game_id, spec in gymnasium.registry.items()
        if str(spec.entry_point).startswith(module_name)
    ]
    assert {find_game_entry(game_id).gymnasium_module for game_id in game_ids} == {module_name}
    monkeypatch.setattr(gymnasium, "registry", {})
    for game_id in game_ids:
        is_legacy_id = re.fullmatch(r"(?!.*NoFrameskip)[A-Z]\w+-v[04]", game_id)  # as Pong-v4
        assert is_legacy_id or find_game_entry(game_id).gymnasium_module == module_name, game_id


@pytest.mark.parametrize("game_id", ["parking-v9", "MiniGrid-Custom-v9", "Ant-v9"])
def test_user_environment_with_package_id_needs_no_package(game_id, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, game_id, EnvSpec(game_id, "user_module:UserEnv"))
    assert find_game_entry(game_id).gymnasium_module is None
    assert resolve_game_version(game_id.removesuffix("-v9")) == game_id


def test_missing_package_exits_with_install_command():
    script = f"""
import sys
sys.modules.update(dict.fromkeys({list(MODULES_BY_GAME.values())}))
sys.stderr = sys.stdout
from epls import cli
for game_id in {[*MODULES_BY_GAME, "highway-fast"]}:
    print("status", cli.main(["--set", "game=" + game_id]))
"""
    *messages, remainder = run_python(script).split("status 2\n")
    assert not remainder
    for game_id, message in zip([*MODULES_BY_GAME, "highway-fast"], messages, strict=True):
        assert f"{game_id} needs " in message and "Traceback" not in message
        assert find_game_entry(game_id).install_hint in message


def test_install_hints_extras_and_requirements_agree():
    def read_requirements(name):
        lines = (ROOT / name).read_text().splitlines()
        return {line.partition(";")[0] for line in lines if line and not line.startswith("#")}

    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    extras = extras["optional-dependencies"].items()
    extras = [set(value) for key, value in extras if key not in ("minari", "onnx", "ray")]
    assert set.union(*extras) == read_requirements("requirements-games.txt")
    hints = [entry.install_hint for entry in get_game_entries().values() if entry.install_hint]
    for hint in hints:
        first, *others = (set(shlex.split(text)) - {"&&"} for text in hint.split("pip install")[1:])
        assert first in extras
        assert others in ([], [{"--no-deps", *read_requirements("requirements-no-deps.txt")}])


def test_package_version_is_recorded_only_for_its_games():
    skip_unless_installed("dm_control")
    versions = get_versions(find_game_entry(WALKER).libraries)
    assert versions["dm-control"][0].isdigit() and versions["mujoco"][0].isdigit()
    assert versions.keys() - get_versions().keys() == {"dm-control", "mujoco"}
    assert get_versions(find_game_entry("CarRacing-v3").libraries) == get_versions()


@pytest.mark.parametrize(
    ("game_id", "arguments", "frames_per_step"),
    [
        ("ALE/Pong-v5", {}, 4),
        ("ALE/Pong-v5", {"frameskip": [2, 6]}, 5),
        ("ale_py:Pong-v4", {}, 4),
    ],
)
def test_atari_episode_counts_emulator_frames(game_id, arguments, frames_per_step):
    skip_unless_installed("ale_py")
    game = create_game(game_id, 2, max_num_frames_per_episode=101, **arguments)
    info = game.env_factory.info
    assert (info.frames_per_step, info.max_episode_frames) == (frames_per_step, 101)
    episode = play_episode(game)
    assert (episode.info.frames_played, episode.info.is_terminated) == (101, False)


def test_atari_frame_limit_is_lower_of_emulator_and_gymnasium_limits():
    skip_unless_installed("ale_py")
    assert create_game("ALE/Pong-v5").env_factory.info.max_episode_frames == 108_000
    assert create_game("ALE/Pong-v5", max_episode_steps=9).env_factory.info.max_episode_frames == 36


@pytest.mark.parametrize("name", ["walker-walk", "finger-turn_easy"])
def test_control_suite_adapter_matches_dm_control_in_reused_environment(name):
    with create_factory(f"dm_control/{name}-v0", False).make_stock() as env:
        from dm_control import suite

        env.action_space.seed(0)
        for seed in (5, 6):
            reference = suite.load(*name.split("-"), {"random": seed})
            pairs = [(env.reset(seed=seed)[0], reference.reset().observation)]
            for _ in range(20):
                action = env.action_space.sample()
                state, reward, *_ = env.step(action)
                time_step = reference.step(action)
                assert reward == time_step.reward
                pairs.append((state, time_step.observation))
            for state, expected in pairs:
                assert state in env.observation_space and list(state) == list(expected)
                assert all(
                    np.array_equal(state[key], np.atleast_1d(expected[key])) for key in state
                )
        assert {f"dm_control/{domain}-{task}-v0" for domain, task in suite.ALL_TASKS} <= set(
            gymnasium.registry
        )


def test_control_suite_truncates_after_1000_steps():
    factory = create_factory("dm_control/pendulum-swingup-v0", False)
    assert factory.info.max_episode_frames == 1000
    assert build_config({"game": WALKER}).action_repeat == 2
    with factory.make_stock() as env:
        env.reset(seed=2**40)
        flags = [env.step(np.zeros(1, np.float32))[2:4] for _ in range(1000)]
    assert flags == [(False, False)] * 999 + [(False, True)]


def test_control_suite_renders_camera_0_at_agent_or_video_size():
    frame = render_first_frame(create_factory(WALKER, True))
    video_frame = render_first_frame(create_factory(WALKER, False))
    assert (frame.shape, video_frame.shape) == ((64, 64, 3), (256, 256, 3))
    from dm_control import suite

    reference = suite.load("walker", "walk", {"random": 0})
    reference.reset()
    model = reference.physics.model
    model.vis.quality.shadowsize = model.vis.quality.offsamples = model.mat_reflectance[:] = 0
    samples = reference.physics.render(128, 128, camera_id=0).reshape(64, 2, 64, 2, 3)
    assert np.array_equal(frame, (samples.sum(axis=(1, 3)) + 2) // 4)
    reference.physics.free()


@pytest.mark.parametrize("game_id", [WALKER, "dm_control/quadruped-escape-v0", ROBOT])
def test_interleaved_mujoco_environments_render_their_own_state(game_id):
    factory = create_factory(game_id, True)
    expected_frames = [render_first_frame(factory, seed) for seed in (0, 1)]
    assert not np.array_equal(*expected_frames)
    envs = [factory.make_stock() for _ in expected_frames]
    for seed, env in enumerate(envs):
        env.reset(seed=seed)
        env.render()
    for env, expected in zip(envs, expected_frames, strict=True):
        assert np.array_equal(env.render(), expected)
        factory.release_env(env)


def test_control_suite_reuses_simulation_and_renderer_across_episodes():
    factory, renderers = create_factory(WALKER, True), set()
    for seed in range(3):
        with factory.make_simulator() as env:
            env.reset(seed=seed)
            env.render()
            renderers.add(env.unwrapped.simulation.renderer)
    assert len(renderers) == 1


def test_control_suite_loads_without_output_or_a_root_log_handler():
    skip_unless_installed("dm_control")
    script = """
import logging
from epls.environment.games.control_suite.simulation import Simulation
Simulation("cheetah", "run")
print(logging.root.handlers)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("[]\n", "")


@pytest.mark.skipif(sys.platform != "linux", reason="simulates Linux's OpenGL libraries")
@pytest.mark.parametrize("missing_part", ["library", "driver"])
def test_without_opengl_state_steps_and_rendering_names_packages(missing_part, tmp_path):
    skip_unless_installed("dm_control")
    script = f"""
import gymnasium, epls
from epls.environment.gymnasium_specs import find_spec
from epls.environment.games.mujoco_engine.rendering import SharedContextRenderer
for game_id in "dm_control/quadruped-escape-v0", "{ROBOT}":
    env = gymnasium.make(find_spec(game_id, []), render_mode="rgb_array")
    if renderer := getattr(env.unwrapped, "mujoco_renderer", None):
        env.unwrapped.mujoco_renderer = SharedContextRenderer(renderer)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    try:
        env.render()
    except Exception as error:
        print(type(error).__name__, error)
    env.close()
"""
    if missing_part == "library":
        for name in ("EGL.so", "EGL.so.1", "OSMesa.so", "OSMesa.so.6", "OSMesa.so.8"):
            (tmp_path / f"lib{name}").touch()  # an empty file fails to load
        variables = {"LD_LIBRARY_PATH": str(tmp_path)}
    else:
        variables = {"__EGL_VENDOR_LIBRARY_DIRS": str(tmp_path)}
    output = run_python(script, **variables)
    assert output.count(InputError.__name__) == output.count("apt-get install libegl1") == 2


def test_highway_draws_under_dummy_video_driver(monkeypatch):
    skip_unless_installed("highway_env")
    options = {"observation_shape": [64, 64], "stack_size": 1, "weights": [0.3, 0.6, 0.1]}
    config = {"observation": {"type": "GrayscaleObservation", **options}}
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with epls.make_env("highway-fast-v0", is_rendered=True, config=config) as env:
        observation, _ = env.reset(seed=0)
        assert env.render().std() > 5 and observation.std() > 0


@pytest.mark.skipif(sys.platform != "linux", reason="sets the driver only on Linux")
def test_triton_imports_after_offscreen_window_and_mujoco_rendering():
    """torch's optimisers import triton, which crashes if Mesa was loaded before it."""
    skip_unless_installed("mujoco")
    skip_unless_installed("triton")
    script = """
import os, epls, pygame
pygame.display.set_mode((8, 8))
pygame.display.flip()
from epls.environment.games.mujoco_engine.opengl import call_with_gl_context
call_with_gl_context(lambda: None)
import triton
print(pygame.display.get_driver(), os.environ["SDL_NO_SIGNAL_HANDLERS"])
"""
    assert run_python(script).split()[-2:] == ["offscreen", "1"]
