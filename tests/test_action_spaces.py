import cue
import gymnasium
import numpy as np
import pytest
from conftest import NO_TRAINING, get_returns
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from hypothesis import given
from hypothesis import strategies as st

import epls
from epls.environment.action_adapters import create_action_adapter
from epls.environment.action_masks import MaskAdapter
from epls.planning.registry import PLANNERS
from epls.utility.numerics.seeds import BatchedRng, create_rng

BUILT_IN_PLANNERS = [name for name in PLANNERS if name != "RANDOM"]
LEAVES = [
    Discrete(3, start=-1),
    MultiDiscrete([[2, 3], [4, 1]], start=[[0, 5], [-2, 0]]),
    MultiBinary((2, 2)),
    Box(-3, 7, (2,)),
    Box(0, 4, (), np.int32),
]
SPACES = st.recursive(
    st.sampled_from(LEAVES),
    lambda children: (
        st.lists(children, min_size=1, max_size=3).map(Tuple)
        | st.dictionaries(st.sampled_from("ba"), children, min_size=1).map(Dict)
    ),
    max_leaves=5,
)


def sample_actions(space, count):
    return space.sample(BatchedRng([create_rng(0)]), count)[0]


@given(SPACES)
def test_every_action_is_a_member_of_the_environment_space(env_space):
    adapter = create_action_adapter(env_space, "G", 1)
    for action in [*sample_actions(adapter.space, 5), adapter.action_for_keys({"up"})]:
        assert env_space.contains(command := adapter.to_checked_command(action))
        assert adapter.flatten_command(command).dtype != object


def test_every_combination_of_choices_is_reachable():
    env_space = Tuple([MultiDiscrete([2, 3], start=[4, -1]), MultiBinary(2)])
    adapter = create_action_adapter(env_space, "G", 1)
    commands = map(adapter.to_command, sample_actions(adapter.space, 500))
    assert len({tuple(adapter.flatten_command(command)) for command in commands}) == 2 * 3 * 4


@pytest.mark.parametrize(
    "env_mask",
    [
        [0, 1, 1, 0, 1],
        np.array([False, True, True, False, True]),
        {"c": np.int8([1, 0, 1]), "a": np.int8([0, 1]), "b": None},
        (np.int8([0, 1]), None, np.int8([1, 0, 1])),
    ],
)
def test_flat_and_nested_masks_restrict_each_choice(env_mask):
    env_space = Dict(a=Discrete(2), b=Box(-1, 1, (1,)), c=Discrete(3))
    space = create_action_adapter(env_space, "G", 1).space
    mask = MaskAdapter("G", env_space, space).convert_mask(env_mask)
    actions = sample_actions(space, 200)
    masked = space.apply_mask(actions, mask)
    assert (masked[:, [0, 1, 3, 4, 5]].max(axis=0) == [0, 1, 1, 0, 1]).all()
    is_valid = np.array([space.is_valid(action, mask) for action in actions])
    assert np.array_equal((masked == actions).all(axis=1), is_valid)
    rng = BatchedRng([create_rng(index) for index in range(600)])
    assert space.sample_valid(rng, np.tile(mask, (600, 1)))[:, 3].mean() == pytest.approx(0.5, 0.15)


@pytest.mark.parametrize(
    ("env_mask", "cause"), [([1, 1], "3 flags"), ([0, 2, 1], "0 or 1"), ([0, 0, 0], "no action")]
)
def test_malformed_mask_is_refused(env_mask, cause):
    space = create_action_adapter(Discrete(3), "G", 1).space
    with pytest.raises(epls.InputError, match=f"action_mask.*{cause}"):
        MaskAdapter("G", Discrete(3), space).convert_mask(env_mask)


@pytest.mark.parametrize("actions", ["multi_discrete", "multi_binary", "dict"])
def test_every_planner_learns_composite_actions(run_cue, actions):
    run_cue(
        cue.LEARN | {"mdrnn_trainer.max_epochs": 40, "mdrnn.actor_critic_units": 32},
        actions=actions,
    )
    for name in BUILT_IN_PLANNERS:
        block = PLANNERS[name].block
        horizon_key = "rollout_length" if name == "MCTS" else "horizon"
        settings = {} if name == "PROPOSAL" else {f"planning.{block}.{horizon_key}": 1}
        result = run_cue(
            NO_TRAINING | settings | {"planning.planning_agent": name}, actions=actions
        )
        assert np.mean(get_returns(result)) >= 0.8 * cue.LENGTH, name


@pytest.mark.parametrize("mask", ["observation", "info", "method"])
def test_mask_is_obeyed_in_collection_repeats_and_play(run_cue, mask):
    settings = {"is_iterative_train_mdrnn": True, "action_repeat": 2, "exploration.noise": 1}
    result = run_cue(settings | {"test_suite.is_score_random": True}, mask=mask)
    assert get_returns(result) == [0, 0]  # the game asserts that no masked action is taken
    agent, env = epls.load_agent("X"), gymnasium.make("Cue-v0", mask=mask)
    observation, _ = env.reset(seed=0)
    for _ in range(cue.LENGTH):
        env_mask = None if mask == "observation" else env.unwrapped.get_mask()
        observation, *_ = env.step(agent.act(observation, action_mask=env_mask))


def test_every_planner_takes_best_valid_action(run_cue, monkeypatch):
    """The model learns, unmasked, that action 2 is best and 1 is next. Then 2 is forbidden."""
    monkeypatch.setitem(cue.ACTIONS, "discrete", (Discrete(3), lambda action, _: action))
    monkeypatch.setattr(cue.Cue, "get_mask", lambda _: np.int8([1, 1, 0]))
    run_cue(cue.LEARN)
    for name in BUILT_IN_PLANNERS:
        settings = NO_TRAINING | {"planning.planning_agent": name, "test_suite.trials": 1}
        assert get_returns(run_cue(settings, mask="info"))[0] >= 0.9 * cue.LENGTH, name
