from pathlib import Path

import cue
import gymnasium
import numpy as np
import pytest
import torch
from conftest import NO_TRAINING, get_returns
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import epls
from epls.environment.observation_adapters import PartsAdapter
from epls.environment.part_kinds import create_part
from epls.experiments.config_loading import build_config
from epls.experiments.factories import build_game
from epls.utility.media.observations import visualize_observations
from epls.utility.spaces.nested import iterate_leaves
from epls.utility.spaces.observations import stack_observations
from epls.utility.storage.observation_statistics import ArrayStatistics
from epls.vae.network import ObservationVAE, describe_parts

CPU = torch.device("cpu")


def create_bytes(*shape):
    return Box(0, 255, shape, np.uint8)


@pytest.mark.parametrize(
    ("space", "expected"),
    [
        (Box(-1, 1, ()), "vector (1,)"),
        (create_bytes(128), "vector (128,)"),
        (Box(-np.inf, np.inf, (5, 5)), "vector (5, 5)"),
        (Box(-np.inf, np.inf, (10, 17)), "vector (10, 17)"),
        (MultiBinary((9, 9)), "vector (9, 9)"),
        (Box(0, 1, (12, 12, 6)), "vector (12, 12, 6)"),
        (Discrete(7, start=-3), "categorical (1,)"),
        (MultiDiscrete([3, 9]), "categorical (2,)"),
        (create_bytes(7, 7, 3), "categorical (7, 7, 3)"),
        (Box(-1, 5, (20, 20), np.int8), "categorical (20, 20)"),
        (create_bytes(30, 40), "image (64, 64, 3)"),
        (create_bytes(3, 30, 40), "image (64, 64, 3)"),
        (create_bytes(30, 40, 4), "image (64, 64, 4)"),
        (create_bytes(4, 30, 40), "image (64, 64, 4)"),
        (create_bytes(12, 84, 84), "image (64, 64, 12)"),
        (create_bytes(2, 30, 40, 3), "image (64, 64, 6)"),
        (create_bytes(2, 3, 30, 40), "image (64, 64, 6)"),
        (Box(-1, 1, (3, 64, 64)), "image (64, 64, 3)"),
        (Box(0, 65535, (80, 80), np.uint16), "image (64, 64, 3)"),
    ],
)
def test_kind_and_shape_are_inferred_from_space(space, expected):
    part = create_part("G", (), space, {})
    assert str(part.spec) == expected
    value = part.convert_value(space.sample())
    assert (value.shape, value.dtype) == (part.spec.shape, part.spec.dtype)


@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 3, 1, 2)])
def test_every_frame_and_channel_keeps_its_pixels_and_order(axes):
    frames = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
    value = np.float32(frames.transpose(axes) / 127.5 - 1)
    image = create_part("G", (), Box(-1, 1, value.shape), {}).convert_value(value)
    assert np.array_equal(image, np.dstack(frames))


@pytest.mark.parametrize(
    ("space", "key", "value"),
    [
        (create_bytes(16, 16, 16), "channel_axis", "first"),
        (Box(0, np.inf, (80, 80)), "range", [0, 9]),
    ],
)
def test_ambiguous_part_is_refused_with_key_that_settles_it(space, key, value):
    with pytest.raises(epls.InputError, match=f"real_environment.parts.arm/depth.{key}"):
        create_part("G", ("arm", "depth"), space, {})
    assert create_part("G", ("arm", "depth"), space, {key: value}).spec.kind == "image"


@pytest.mark.parametrize(
    ("space", "value", "cause"),
    [
        (Box(0, 1, (8, 8)), np.full((8, 8), 200.0), "parts.observation.range"),
        (Box(0, 1, (8, 8)), np.full((8, 8), np.nan), "not finite"),
        (Box(-1, 1, (2,)), [0, np.inf], "not finite"),
        (Box(-1, 1, (2, 3)), np.zeros((3, 2)), r"shape \(2, 3\)"),
        (Discrete(3), 3, "integers from 0 to 2"),
        (Discrete(3), None, "got object"),
    ],
)
def test_value_that_contradicts_its_space_is_refused(space, value, cause):
    with pytest.raises(epls.InputError, match=cause):
        create_part("G", (), space, {}).convert_value(value)


LEAVES = st.sampled_from(
    [Box(999, 1001, (2,)), Box(-1e-4, 1e-4, (2, 2)), Discrete(4, start=2), MultiDiscrete([2, 5])]
)


@given(
    st.recursive(
        LEAVES,
        lambda children: (
            st.lists(children, min_size=1, max_size=2).map(Tuple)
            | st.dictionaries(st.sampled_from("ab"), children, min_size=1).map(Dict)
        ),
        max_leaves=5,
    )
)
def test_state_survives_encoding_and_is_standardised(space):
    space.seed(0)
    adapter = PartsAdapter([create_part("G", *leaf, {}) for leaf in iterate_leaves(space)])
    batch = stack_observations([adapter.convert_observation(space.sample()) for _ in range(50)])
    statistics = {key: ArrayStatistics(values[0], True) for key, values in batch.items()}
    for key, values in batch.items():
        statistics[key].add_values(values)
    vae = ObservationVAE(2, [1, 1, 1], 0, describe_parts(adapter.spec, statistics))
    vae.adapt_to_data(statistics, batch)
    latents = vae.cast_weights(torch.bfloat16).encode(batch, CPU)
    assert 0.5 < latents.std(dim=0).mean() < 1.1 and latents.abs().max() < 3
    for key, values in vae.decode(latents).items():
        np.testing.assert_allclose(values, batch[key], atol=1e-3 * np.ptp(batch[key]))
    assert visualize_observations(batch).shape[::3] == (50, 3)


@pytest.mark.parametrize(
    ("observation", "expected"),
    [
        ("auto", ["sensors/0", "sensors/1"]),
        ("state", ["sensors/1"]),
        ("pixels", ["sensors/0"]),
        ("screen", ["render"]),
        ("sensors", ["sensors/0", "sensors/1"]),
        (["render", "sensors/1"], ["sensors/1", "render"]),
    ],
)
def test_observation_key_selects_parts(observation, expected):
    settings = {"game": "cue:Cue-v0", "game_arguments": {"form": "robot"}}
    game = build_game(build_config(settings | {"real_environment.observation": observation}), 1)
    assert [part.name for part in game.observation_adapter.parts] == expected


@pytest.mark.parametrize("form", ["vector", "discrete", "stack", "planes", "symbols", "robot"])
def test_each_observation_form_is_learned(run_cue, form):
    assert np.mean(get_returns(run_cue(cue.LEARN, form=form))) >= 0.9 * cue.LENGTH


def test_mixed_parts_work_in_every_consumer_and_from_python(command):
    flags = ["is_iterative_train_mdrnn", "is_play", "is_dream_play"]
    flags += ["test_suite.is_run_model_tests", "test_suite.is_video"]
    settings = cue.SETTINGS | dict.fromkeys(flags, True) | {"game_arguments": {"form": "robot"}}
    result = command(settings | {"real_environment.observation": ["sensors", "render"]})
    assert "failed" not in command.stderr and "Left out" not in command.stderr
    for line in ("Observes sensors/1: vector, float32 (1,) from -1 to 1", "Ignores goal"):
        assert line in command.stderr
    assert np.asarray(Image.open("runs/X/agent_input.png"))[2:60, 2:60].std() > 50
    assert "Reconstructions and a dream" in Path("runs/iterative_X/report.html").read_text()
    replay_settings = NO_TRAINING | {"test_suite.is_reload_planning_session": True}
    assert command(cue.SETTINGS | replay_settings)["replay"]["returns"] == get_returns(result)
    agent = epls.load_agent("X", {key: settings[key] for key in settings if key[:9] == "planning."})
    env = gymnasium.make("Cue-v0", form="robot", render_mode="rgb_array")
    (observation, _), score = env.reset(seed=0), 0
    for _ in range(cue.LENGTH):
        observation, reward, *_ = env.step(agent.act((observation, env.render())))
        score += reward
    assert score == get_returns(result)[0]


def test_input_that_looks_blank_is_refused_until_its_range_is_set(command, run_cue):
    settings = cue.SETTINGS | {"game_arguments": {"form": "black"}}
    assert "observation is constant in all episodes" in command.get_error(settings)
    settings |= {"game_arguments": {"form": "dim"}}
    assert "real_environment.parts.observation.range" in command.get_error(settings)
    assert not Path("runs/X/vae.safetensors").exists()
    run_cue({"real_environment.parts.observation.range": [0, 1]}, form="dim")
    assert np.asarray(Image.open("runs/X/agent_input.png"))[2:60, 2:60].max() == 255


def test_model_refuses_game_arguments_that_change_its_input(command, run_cue):
    run_cue()
    error = command.get_error(cue.SETTINGS | NO_TRAINING | {"game_arguments": {"form": "image"}})
    assert "observes observation: vector (2,), but Cue-v0 gives image" in error


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"real_environment.observation": "camera"}, 'no numeric part "camera"'),
        ({"real_environment.parts.camera.kind": "image"}, 'no numeric part "camera"'),
        ({"real_environment.parts.observation.kind": "image"}, "is no image"),
        ({"real_environment.parts.observation.knid": "image"}, "knid"),
        ({"real_environment.observation": "state", "game_arguments.form": "image"}, "no state"),
    ],
)
def test_invalid_selection_is_refused_before_any_file_is_written(command, settings, cause):
    assert cause in command.get_error(cue.SETTINGS | settings)
    assert not list(Path().iterdir())
