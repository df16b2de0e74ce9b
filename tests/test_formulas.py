import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from epls.utility.numerics.expression import FormulaEvaluator, parse_bound, parse_formula
from epls.utility.runtime.errors import InputError

RNG = np.random.default_rng(0)
X, GRID, U, R = (RNG.normal(size=(2, 3, *shape)) for shape in ([3], [2, 2], [1], []))
VARIABLES = {"observation": {"x": X, "pair": (GRID, R)}, "action": U, "reward": R, "info": {}}


@pytest.fixture(params=[np, torch])
def evaluator(request):
    module = request.param
    return FormulaEvaluator(
        VARIABLES.__getitem__, (2, 3), module, lambda x: module.asarray(x, dtype=module.float64)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("reward - 0.1 * action**2", R - 0.1 * U[..., 0] ** 2),
        (
            "-norm(observation['x'] - [1, 2, reward])",
            -np.hypot(np.hypot(X[..., 0] - 1, X[..., 1] - 2), X[..., 2] - R),
        ),
        ("sum(observation['x'][1:] * reward)", X[..., 1:].sum(2) * R),
        ("observation['x'][-1]", X[..., 2]),
        ("observation['pair'][0][1, 0] / 2", GRID[..., 1, 0] / 2),
        ("max(reward, 0) + min(0.5, abs(reward))", R.clip(0) + abs(R).clip(max=0.5)),
        ("-(0 < reward <= 1)", -1.0 * ((R > 0) & (R <= 1))),
        ("atan2(sin(reward), cos(reward))", R),
        (" 2 *\n 3", np.full((2, 3), 6)),
    ],
)
def test_formula_matches_closed_form(evaluator, text, expected):
    assert np.allclose(evaluator.compute_values(text), expected)


def test_chained_inequality_gives_one_excess_per_bound_and_element(evaluator):
    excesses = evaluator.compute_excesses("1 >= observation['x'][:2] > -reward")
    assert np.allclose(excesses, np.dstack([X[..., :2] - 1, -R[..., None] - X[..., :2]]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("observation['x'][3]", r"has no 3. Its shape is \(3,\)"),
        ("observation['x'][0][0]", "has no 0"),
        ("observation['y']", r"has no 'y'. Its keys are \['x', 'pair'\]"),
        ("observation + 1", "needs an index"),
        ("observation['x']", "gives 3 numbers per step"),
        ("sum(observation['x'] + [1, 2])", "Cannot evaluate"),
    ],
)
def test_evaluation_error_names_cause(evaluator, text, message):
    with pytest.raises(InputError, match=message):
        evaluator.compute_values(text)


@pytest.mark.parametrize(
    "text",
    [
        *("__import__('os')", "reward.real", "(lambda: 1)()", "[x for x in action]", "'text'"),
        *("level", "reward ^ 2", "reward == 1", "1e999", "abs(1, 2)", "action[reward]", "1 +"),
        *("action[:1.5]", "-" * 500 + "1", "(" * 400 + "1" + ")" * 400),
    ],
)
def test_anything_but_arithmetic_is_refused(text):
    with pytest.raises(InputError):
        parse_formula(text)


def test_constraint_must_be_inequality():
    with pytest.raises(InputError, match="inequality"):
        parse_bound("reward - 1")


@given(
    st.lists(
        st.sampled_from([*"()[]+-*/<,:.1", "reward", "action", "abs", "sum", "**"]), max_size=8
    )
)
def test_any_text_gives_values_or_input_error(tokens):
    evaluator = FormulaEvaluator(VARIABLES.__getitem__, (2, 3), np, lambda x: np.asarray(x, float))
    try:
        with np.errstate(all="ignore"):
            assert evaluator.compute_values("".join(tokens)).shape == (2, 3)
    except InputError as error:
        assert str(error)
