"""Runs the tutorial's files and commands, with fewer gradient steps and episodes."""

import json
import re
import shlex
import sys
from pathlib import Path

import gymnasium
from conftest import format_set_arguments

from epls import cli

TEXT = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")
SHORT_RUN = {
    "max_environment_steps": 1000,
    "iterative_trainer": {"num_iterations": 1, "rounds": 1, "updates_per_decision": 0.02},
    "iterative_trainer.fixed_cpu_cores": 1,
    "data_generator.fixed_cores": 1,
    "mdrnn_trainer.max_epochs": 1,
    "study.fixed_cores": 1,
    "test_suite": {"trials": 2, "fixed_cores": 1, "is_video": False},
}


def list_blocks(language):
    return re.findall(f"```{language}\n(.*?)```", TEXT, re.DOTALL)


def test_tutorial_leads_to_an_agent_a_table_and_a_figure(tmp_path, monkeypatch, capsys, no_reports):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    environment_code, agent_code = list_blocks("python")
    Path("docking.py").write_text(environment_code)
    Path("config.json").write_text(*list_blocks("json"))
    try:
        for command in list_blocks("sh"):
            _, *arguments = shlex.split(command.replace("\\\n", ""))
            assert cli.main([*arguments, *format_set_arguments(SHORT_RUN)]) == 0
        exec(agent_code, {})
    finally:
        gymnasium.registry.pop("Docking-v0", None)
        sys.modules.pop("docking", None)
    assert "The cart ends at" in capsys.readouterr().out
    assert len(json.loads(Path("runs/Planning/runs.json").read_text())) == 6
    assert "policy alone & 3" in Path("runs/Planning/scores.tex").read_text("utf-8")
    assert "policy alone" in Path("runs/Planning/figures/curves_steps.svg").read_text("utf-8")
