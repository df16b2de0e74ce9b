"""Runs the code and commands of docs/extending.md from a directory outside the checkout."""

import json
import re
import shlex
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import SHORT_EVALUATION, format_set_arguments

ROOT = Path(__file__).parent.parent
DOCUMENT = (ROOT / "docs" / "extending.md").read_text(encoding="utf-8")
EXAMPLE_FILES = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", DOCUMENT, re.S))
COMMANDS = [
    shlex.split(text.replace("\\\n", ""))[2:]
    for text in re.findall(r"```sh\n(.*?)```", DOCUMENT, re.S)
]


@pytest.fixture
def run_main(tmp_path):
    for name, code in EXAMPLE_FILES.items():
        (tmp_path / name).write_text(code, encoding="utf-8")

    def run_main(arguments, settings):
        command_line = [
            sys.executable,
            ROOT / "main.py",
            "--json",
            *arguments,
            *format_set_arguments(settings),
        ]
        process = subprocess.run(command_line, cwd=tmp_path, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return json.loads(process.stdout)

    run_main.directory = tmp_path
    return run_main


def test_example_game_is_learned_from_pixels_and_reward(run_main):
    result = run_main(COMMANDS[0], {"test_suite.scenarios": "all", "test_suite.trials": 24})
    scores = result["planning_tests"]
    assert list(scores) == ["any_column", "far_left"]
    assert scores["any_column"]["mean"] > 0.9  # a random policy has a success rate of 0.2
    assert scores["any_column"]["success_rate"] == scores["any_column"]["mean"]
    assert scores["any_column"]["proposal_alone"]["mean"] > 0.5
    assert result["model_tests"]["tests"]["far_left"]["is_passed"]


def test_example_planner_and_operator_run_in_worker_processes(run_main):
    settings = {
        "extensions": ["shooting.py", "holding.py"],
        "is_compare_planners": True,
        "planner_comparison": {"planners": ["shooting", "RMHC"], "budgets": [800]},
        "test_suite.fixed_cores": 2,
        "test_suite.episodes_per_batch": 1,
    }
    result = run_main(COMMANDS[1] + COMMANDS[2], SHORT_EVALUATION | settings)
    assert result["planning_tests"]["planning_left_turn_test"]["coverage"] > 0.8
    shooting_row, rmhc_row = result["compare_planners"]["rows"]
    assert (shooting_row["planner"], shooting_row["steps"]) == ("SHOOTING", 800)
    assert rmhc_row["coverage"] > 0.8


def test_example_mutation_operator_repeats_actions_in_plans(run_main):
    settings = SHORT_EVALUATION | {"planning.planning_agent": "RMHC", "test_suite.trials": 1}
    session = run_main(COMMANDS[2], settings)["planning_tests"]["planning_left_turn_test"][
        "session"
    ]
    plans = np.load(run_main.directory / session / "trials" / "0.npz")["plans"]
    # Only `hold` repeats a continuous action exactly.
    assert (plans[:, 1:] == plans[:, :-1]).all(axis=2).mean() > 0.4


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("absent.py", "There is no file"),
        ("absent_module", 'Cannot import "absent_module"'),
        ("random.py", "another module is already called random"),
        ("my game.py", "letters, digits and _"),
    ],
)
def test_unimportable_extension_is_rejected_with_cause(command, monkeypatch, name, cause):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("random.py").touch()
    Path("my game.py").touch()
    assert cause in command.get_error({"extensions": [name]})
