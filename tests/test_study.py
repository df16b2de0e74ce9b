"""Studies: their runs, shared artifacts, resumption, tables and figures."""

import csv
import json
import re
from pathlib import Path
from xml.etree import ElementTree

import cue
import numpy as np
import pytest
from conftest import get_returns

from epls.experiments.config_loading import apply_defaults, list_layers
from epls.experiments.multirun import outputs, records
from epls.experiments.multirun.runs import list_runs
from epls.experiments.multirun.summary import StudySummary
from epls.experiments.trainers import networks
from epls.stages import study
from epls.training.mdrnn_trainer import MdrnnTrainer

ONE_CORE = {"study.fixed_cores": 1}
VARIANTS = {
    "base": {},
    "policy": {"planning.planning_agent": "PROPOSAL"},
    "narrow": {"mdrnn.hidden_units": 4},
}
HOSTILE_NAME = r"=$\frac{a}$ <b>&_x_ | 50% #1"


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr(outputs, "plot_figures", lambda _: ())


def count_calls(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *x: calls.append(None) or function(*x))
    return calls


def list_study_runs(settings):
    layers, _ = list_layers(settings, None)
    return list_runs(apply_defaults(layers), layers)


def test_runs_equal_single_runs_and_share_only_identical_artifacts(
    run_cue, monkeypatch, no_figures
):
    trainings = count_calls(monkeypatch, MdrnnTrainer, "train")
    settings = ONE_CORE | {"study.seeds": [3, 4], "study.variants": VARIANTS}
    runs = run_cue(settings)["study"]["runs"]
    assert [(x["game"], x["variant"], x["seed"]) for x in runs] == [
        ("Cue-v0", variant, seed) for seed in (3, 4) for variant in VARIANTS
    ]
    assert len(trainings) == 4
    stored = json.loads(Path("runs/Study/runs.json").read_text())
    identities = [record["model"]["identity"] for record in stored]
    assert [identities.index(x) for x in identities] == [0, 0, 2, 3, 3, 5]
    assert not list(Path("runs").rglob("backups"))
    for index in (4, 5):
        result = run_cue(VARIANTS[runs[index]["variant"]] | {"seed": 4})
        assert result["planning_tests"]["random_start"]["model"] == stored[index]["model"]
        assert np.mean(get_returns(result)) == runs[index]["mean"]


def test_interrupted_study_resumes_and_a_changed_setting_reruns(
    run_cue, command, monkeypatch, no_figures
):
    settings, train = ONE_CORE | {"study.seeds": [0, 1]}, networks.train_experiment_mdrnn

    def interrupt_second_seed(config, *arguments):
        if config.seed:
            raise KeyboardInterrupt
        return train(config, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(networks, "train_experiment_mdrnn", interrupt_second_seed)
        assert command.get_exit_status(cue.SETTINGS | settings) == 130
    calls = count_calls(monkeypatch, study, "run_stages")
    trainings = count_calls(monkeypatch, MdrnnTrainer, "train")
    result = run_cue(settings)
    assert len(calls) == 1 and run_cue(settings) == result and len(calls) == 1
    assert run_cue(settings | {"test_suite.trials": 3})["study"]["runs"][0]["episodes"] == 3
    assert (len(calls), len(trainings)) == (3, 1)


def test_workers_give_the_same_scores_with_curves_for_planner_and_baseline(command):
    variants = {"planner": {"is_iterative_train_mdrnn": True}}
    variants["baseline"] = dict.fromkeys(
        ["is_generate_data", "is_train_vae", "is_train_mdrnn"], False
    )
    variants["baseline"] |= {
        "is_train_policy": True,
        "policy.generations": 2,
        "policy.validation_trials": 2,
        "policy.strategy.population_size": 4,
    }
    settings = cue.SETTINGS | {"study.variants": variants}
    results = [command(settings | {"study.fixed_cores": n, "study.name": f"S{n}"}) for n in (1, 2)]
    assert results[0]["study"]["scores"] == results[1]["study"]["scores"]
    for record in json.loads(Path("runs/S2/runs.json").read_text()):
        curve = record["curve"]
        assert curve["source"] == "validation" and curve["steps"][-1] == record["model"]["frames"]
        assert (np.diff([0, *curve["minutes"]]) > 0).all()
    names = {path.name for path in Path("runs/S2/figures").iterdir()}
    assert {"curves_steps.svg", "curves_minutes.pdf", "profiles.pdf", "improvement.svg"} <= names


def test_evaluation_study_reads_the_users_model_and_notices_its_replacement(
    run_cue, command, no_figures
):
    settings = dict.fromkeys(["is_generate_data", "is_train_vae", "is_train_mdrnn"], False)
    settings |= ONE_CORE | {"study.grid": {"planning.proposals": [0, 2]}}
    for seed in (0, 1):
        model = run_cue({"seed": seed})["planning_tests"]["random_start"]["model"]
        runs = run_cue(settings)["study"]["runs"]
        assert [run["variant"] for run in runs] == ["planning.proposals=0", "planning.proposals=2"]
        assert json.loads(Path("runs/Study/runs.json").read_text())[1]["model"] == model
    assert "no stage trains" in command.get_error(cue.SETTINGS | settings | {"study.seeds": [0, 1]})


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"study.variants": {"a": {}, "b": {"mdrnn.hiden_units": 1}}}, '"b", seed 0: The config'),
        ({"study.games": ["cue:Cue-v0", "Missing-v0"]}, "run Missing-v0"),
        ({"study.seeds": [1, 1]}, "once"),
        ({"study.grid": {"seed": [1]}}, "sets seed itself"),
        ({"study.grid": {key: [*range(11)] for key in "abcd"}}, "14,641 runs"),
        ({"study.seeds": [1], "data_dir": "x"}, "data_dir must be unset"),
        ({"study.seeds": [1], "test_suite.is_run_planning_tests": False}, "compares scores"),
    ],
)
def test_invalid_study_is_refused_before_any_run(command, settings, message):
    assert message in command.get_error(cue.SETTINGS | settings)
    assert not list(Path().rglob("*.npz"))


def test_failed_run_is_named_and_the_others_finish(command, no_reports):
    variants = {
        "bad": {"mdrnn_trainer.learning_rate": 1e30, "mdrnn_trainer.max_epochs": 4},
        "good": {},
    }
    error = command.get_error(cue.SETTINGS | ONE_CORE | {"study.variants": variants})
    assert '"bad", seed 0: The MDRNN' in error and '"good", seed 0: score' in error
    assert not Path("runs/Study/scores.csv").exists()


def test_variant_names_get_distinct_directories_inside_the_study():
    names = ["../x", "..", "a/b", "a_b", "A_B", "nul", "x" * 500, HOSTILE_NAME]
    runs = list_study_runs({"study": {"variants": {name: {} for name in names}}})
    assert len({str(run.directory).lower() for run in runs}) == len(names)
    assert {run.directory.resolve().parents[1] for run in runs} == {
        Path("runs/Study/runs").resolve()
    }


def test_each_game_and_preset_brings_its_own_defaults():
    games, variants = ["CarRacing-v3", "Pendulum-v1"], {"a": {"preset": "learn", "latent_size": 7}}
    runs = list_study_runs({"study": {"games": games, "variants": variants}})
    configs = [run.load_config() for run in runs]
    assert [(x.action_repeat, x.latent_size, x.is_train_vae) for x in configs] == [
        (4, 7, True),
        (1, 7, True),
    ]


@pytest.mark.parametrize(
    ("overrides", "aids", "expected"),
    [
        ({}, [], 962),
        ({"max_environment_steps": 200_000}, [], None),
        ({"real_environment.observation": "pixels"}, [], None),
        ({"game_arguments": {"max_episode_steps": 2000}}, [], None),
        ({}, ["teacher"], None),
    ],
)
def test_published_scores_need_the_same_protocol(overrides, aids, expected):
    values = {"game": "dm_control/walker-walk-v0", "real_environment.observation": "state"}
    config = apply_defaults(list_layers(None, "dmc100k", overrides=values | overrides)[0])
    scores = records._find_published_scores(config, aids, {"generate_data": {}})
    assert scores.get("TD-MPC2") == expected


def test_outputs_separate_seeds_from_episodes_and_keep_names_as_text(tmp_path):
    curve = {"source": "validation", "steps": [1, 2], "scores": [0, 1], "minutes": [1, 2]}
    constants = {"proposal_returns": None, "success_rate": None, "ms_per_decision": 1.0}
    constants |= {"model": {"frames": 2}, "published": {}, "curve": curve}
    rows = [
        {"game": game, "variant": variant, "seed": seed, "aids": aids, **constants}
        | {"mean": (mean := scale * (base + seed)), "returns": [mean - 100, mean + 100]}
        for game, scale in (("A", 1.0), ("B", 10.0))
        for variant, base, aids in ((HOSTILE_NAME, 0, []), ("_taught", 4, ["teacher"]))
        for seed in range(3)
    ]
    result = outputs.write_outputs(tmp_path, StudySummary(rows, {"A": [0, 12]}))
    assert result["scores"][0]["std_over_seeds"] == 1
    assert result["runs"][0]["std_over_episodes"] == pytest.approx(100 * 2**0.5)
    assert result["score_ranges"] == {"A": [0, 12], "B": (0, 60)}
    assert result["aggregates"][0]["value"] == pytest.approx((1 / 12 + 10 / 60) / 2)
    assert [(x["variant"], x["value"]) for x in result["improvement"]] == [("_taught (teacher)", 1)]
    with (tmp_path / "scores.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["variant"] == f"'{HOSTILE_NAME}"
    assert r"=\$\\frac{a}\$ \<b\>\&\_x\_ \| 50% #1" in (tmp_path / "scores.md").read_text("utf-8")
    expected = (
        r"=\$\textbackslash{}frac\{a\}\$ \textless{}b\textgreater{}\&\_x\_ \textbar{} 50\% \#1"
    )
    assert expected in (tmp_path / "scores.tex").read_text("utf-8")
    assert "<b>" not in (tmp_path / "report.html").read_text("utf-8")
    texts = set(ElementTree.parse(tmp_path / "figures/curves_steps.svg").getroot().itertext())
    assert {HOSTILE_NAME, "_taught (teacher)"} <= texts


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).parents[1].glob("docs/studies/*.json")), ids=str
)
def test_documented_study_is_valid(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in set(re.findall('"dataset": "(.*?)"', path.read_text("utf-8"))):
        Path(name).mkdir(parents=True)
        np.savez(Path(name, "0.npz"), observations=np.zeros((3, 1)), actions=[0, 1], rewards=[0, 1])
    assert len(list_study_runs(path)) > 1
