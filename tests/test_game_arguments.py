import shutil
from pathlib import Path

import gymnasium
import pytest
import vizdoom
from gymnasium.envs.classic_control import CartPoleEnv
from gymnasium.envs.registration import EnvSpec

import epls
from epls.environment import registry
from epls.environment.gymnasium_specs import make_checked_env
from epls.experiments.config_loading import build_config
from epls.utility.runtime.errors import InputError


class ParameterEnv(CartPoleEnv):
    def __init__(
        self, is_windy=False, size=(3, 4), mode="yes", level: int | str = 1, path=None, **kwargs
    ):
        super().__init__(sutton_barto_reward=kwargs.get("sutton_barto_reward", False))
        self.layout = {"yes": 0, "no": 1}[mode]


SPEC = EnvSpec("Parameters-v0", ParameterEnv, kwargs={"speed": 1.5})


@pytest.fixture
def restore_registry():
    entries = dict(registry.get_game_entries())
    yield
    registry._ENTRIES.clear()
    registry._ENTRIES.update(entries)


@pytest.mark.parametrize(
    ("name", "value", "expected"),
    [
        ("is_windy", "off", "true or false"),
        ("sutton_barto_reward", "0", "true or false"),
        ("size", "(3,4)", "a list"),
        ("speed", "9,81", "a number"),
        ("max_episode_steps", "100", "a number"),
        ("undeclared", "FALSE", "true or false"),
    ],
)
def test_string_for_parameter_of_another_type_is_rejected(name, value, expected):
    with pytest.raises(InputError, match=f"game_arguments.{name} must be {expected}"):
        make_checked_env(SPEC, {name: value})


def test_string_for_text_or_untyped_parameter_is_accepted():
    arguments = {"mode": "no", "level": "false", "path": "9,81", "undeclared": "a"}
    assert make_checked_env(SPEC, arguments).unwrapped.layout == 1


def test_quoted_boolean_is_rejected_before_writing_files(command):
    settings = {"game": "CartPole-v1", "game_arguments": {"sutton_barto_reward": "false"}}
    error = command.get_error(settings | {"test_suite.scenarios": [], "is_generate_data": True})
    assert "game_arguments.sutton_barto_reward must be true or false" in error
    assert not list(Path().iterdir())


def test_any_exception_for_arguments_is_an_input_error():
    with pytest.raises(InputError, match="game_arguments mode: KeyError"):
        make_checked_env(SPEC, {"mode": "maybe"})


def test_creation_error_omits_argument_values():
    with pytest.raises(InputError, match="api_key") as exception_info:
        make_checked_env(gymnasium.spec("CartPole-v1"), {"api_key": "abc123"})
    assert "abc123" not in str(exception_info.value)


@pytest.mark.parametrize(
    "game",
    ["CartPole-v1", "CarRacing-v3", "VizdoomTakeCover-v1", "epls/SwingUp-v0", "os:Acrobot-v1"],
)
def test_unversioned_id_equals_latest_version(game):
    assert build_config({"game": game[:-3]}) == build_config({"game": game})


@pytest.mark.usefixtures("restore_registry")
def test_game_registered_without_version_is_found():
    epls.register_game("Acrobot", defaults={"action_repeat": 7})(epls.Game)
    assert build_config({"game": "Acrobot"}).action_repeat == 7


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"scenario_config_file": "basci.cfg"}, "basci.cfg"),
        ({"doom_scenario_path": "basci.wad"}, "basci.wad. Correct doom_scenario_path"),
        ({"doom_game_path": "dom2.wad"}, "dom2.wad. Correct doom_game_path"),
        ({"doom_skil": 3}, "game_arguments.doom_skil"),
    ],
)
def test_mistyped_doom_argument_is_rejected(arguments, cause):
    with pytest.raises(InputError, match=cause):
        epls.make_env("VizdoomBasic-v1", **arguments)


def test_doom_scenario_path_is_relative_to_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(vizdoom.scenarios_path) / "basic.wad", "mine.wad")
    arguments = {"doom_scenario_path": "mine.wad", "doom_skill": 3, "frame_skip": 2}
    with epls.make_env("VizdoomBasic-v1", **arguments) as env:
        assert env.reset(seed=0)[0]["screen"].any()


@pytest.mark.usefixtures("restore_registry")
@pytest.mark.parametrize("names", [["easy/level1"], ["../../x"], ["a\\b"], [""], ["a", "a"]])
def test_scenario_names_must_be_distinct_directory_names(names):
    with pytest.raises(InputError, match="Scenario name"):
        epls.register_game("Acrobot-v1", [epls.Scenario(name) for name in names])(epls.Game)


def test_script_name_must_be_a_directory_name():
    with pytest.raises(InputError, match="Scenario name"):
        epls.Script(epls.Scenario("../x"), [])
