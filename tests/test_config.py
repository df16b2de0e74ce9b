import json
import subprocess
import sys
from pathlib import Path

import pytest
from corridor import TRAIN
from hypothesis import given
from hypothesis import strategies as st

from epls.experiments.config import build_config_type
from epls.experiments.config_loading import list_presets, load_config
from epls.utility.config.layers import list_fields
from epls.utility.runtime.errors import InputError
from epls.utility.storage.files import expand_user_path
from scripts import write_reference

ROOT = Path(__file__).parent.parent
CANONICAL_JSON = '{"seed": 10, "runs_dir": "mes données", "planning": {"planning_agent": "RMHC"}}'


def write_and_load_config(tmp_path, content):
    path = tmp_path / "my config é.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config(path)


def test_root_config_file_equals_defaults():
    assert load_config(ROOT / "config.json") == load_config()


def test_schema_and_reference_are_up_to_date():
    for path, content in write_reference.generate_files().items():
        assert path.read_text(encoding="utf-8") == content, "run python -m scripts.write_reference"


def test_every_pretrained_config_loads():
    directories = [path.parent for path in ROOT.glob("epls/pretrained/*/*.safetensors")]
    assert directories and all(
        load_config(directory / "resolved_config.json") for directory in directories
    )


def test_layers_apply_in_order(tmp_path):
    path = tmp_path / "config.json"
    path.write_text(
        '{"seed": 3, "experiment_name": "A", "mdrnn": {"hidden_units": 8, "num_gaussians": 2}}'
    )
    config = load_config(path, "smoke", ["experiment_name=B", "experiment_name=007"])
    assert (config.seed, config.experiment_name) == (3, "007")
    assert (config.mdrnn.hidden_units, config.mdrnn.num_gaussians) == (32, 2)


def test_preset_overrides_the_preset_that_it_names():
    base, derived = (load_config(preset=name) for name in ("paper", "paper_train"))
    assert derived.planning == base.planning != load_config().planning
    assert (base.experiment_name, derived.experiment_name) == ("World_Model_Paper", "Paper")


@pytest.mark.parametrize("preset", list_presets())
def test_resolved_preset_round_trips(tmp_path, preset):
    config = load_config(preset=preset)
    assert write_and_load_config(tmp_path, json.dumps(config.model_dump())) == config


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CANONICAL_JSON.encode(),
        CANONICAL_JSON.replace(", ", ", // it's C:\\data [\r\n").replace("}}", ",}, /* { */}\r\n"),
        CANONICAL_JSON.replace("RMHC", "rmhc"),
        CANONICAL_JSON.replace("10", "1e1"),
        CANONICAL_JSON.replace("é", "\\u00e9"),
    ],
)
def test_lenient_json_variants_load_as_canonical_config(tmp_path, content):
    assert write_and_load_config(tmp_path, content) == write_and_load_config(
        tmp_path, CANONICAL_JSON
    )


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CANONICAL_JSON.encode("utf-16"), "not UTF-8"),
        ('{"seed": 1}'.encode("utf-16-le"), "not UTF-8"),
        (b"\n" + CANONICAL_JSON.encode("cp1252"), "line 2: this is not UTF-8"),
        ('{"seed": 1, "seed": 2}', 'Duplicate key "seed"'),
        ('{"seed": 1\n"game": 2}', "line 2"),
        ('{\n"data_dir": "runs\\data"}', "line 2.*backslash"),
        ('{"seed": "1"}', "seed: .*integer"),
        ('{"seed": true}', "seed: .*integer"),
        ('{"is_play": "false"}', "is_play: .*boolean"),
        ('{"vae_trainer": {"learning_rate": NaN}}', "vae_trainer.learning_rate: .*finite"),
        ('{"test_suite": {"trials": 0}}', "test_suite.trials"),
        ('{"test_suite": {"scenarios": ["planning_left"]}}', "planning_left_turn_test"),
        ('{"planning": "RHEA"}', "planning: this is a block"),
        ("[]", "object of settings"),
        ("", "Empty"),
        ('{"a":' * 500, "nested deeper than 12"),
        ("{" + " " * 70_000 + "}", "64,000 bytes"),
    ],
    ids=lambda value: ascii(value[:24]),
)
def test_invalid_files_are_rejected_with_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=cause):
        write_and_load_config(tmp_path, content)


def test_all_unknown_keys_are_listed_with_suggestions(tmp_path):
    with pytest.raises(InputError) as exception_info:
        write_and_load_config(
            tmp_path, '{"sede": 1, "trials": 3, "vae_trainer": {"max_epoch": 1, "num_workers": 0}}'
        )
    for expected in (
        "sede: no such key. The nearest is seed.",
        "trials: no such key. The nearest is test_suite.trials.",
        "The nearest is vae_trainer.max_epochs.",
        "vae_trainer.num_workers: no such key",
    ):
        assert expected in str(exception_info.value)


@pytest.mark.parametrize("key", ["experiment_name", "forced_vae", "ntbea_tuning.session_name"])
@pytest.mark.parametrize(
    "name", ["..", "../x", "/tmp/x", "a\\b", "C:x", "", "nul", "a\0", "é" * 99]
)
def test_names_that_are_unsafe_path_components_are_rejected(key, name):
    with pytest.raises(InputError, match=key):
        load_config().apply_overrides({key: name})


@given(
    st.sampled_from([key for key, _ in list_fields(build_config_type()) if key != "game"]),
    st.text(max_size=12),
)
def test_any_assignment_loads_or_raises_input_error(key, text):
    try:
        config = load_config(assignments=[f"{key}={text}"])
    except InputError as error:
        assert key in str(error)
    else:
        assert config.experiment.directory.parent == expand_user_path(config.runs_dir)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"experiment_name": "New"}, "Set is_train_mdrnn"),
        ({"experiment_name": "iterative_New"}, "Set is_iterative_train_mdrnn"),
        ({"experiment_name": "New", "is_train_vae": True}, "Set is_generate_data"),
        (
            {"experiment_name": "New", "is_generate_data": True, "is_train_mdrnn": True},
            "is_train_vae",
        ),
        ({"forced_vae": "Nobody"}, "no VAE in runs/Nobody"),
        ({"test_suite.is_run_planning_tests": False}, "No stage is on"),
        ({"is_play": True, "is_manual_control": True}, "needs a display"),
        ({"planning.rolling_horizon.population_size": 10**7}, "GB of memory"),
        ({"is_iterative_train_mdrnn": True, "mdrnn.hidden_units": 512}, "was made with 256"),
        (TRAIN | {"mdrnn.hidden_units": 10**6}, "GB of memory"),
        ({"is_iterative_train_mdrnn": True, "vae_trainer.batch_size": 10**8}, "GB of memory"),
        ({"is_compare_planners": True, "planner_comparison.budgets": [3]}, "needs at least"),
        ({"is_ntbea_param_tune": True, "planning.planning_agent": "RANDOM"}, "search_space"),
        (
            {"is_ntbea_param_tune": True, "ntbea_tuning.search_space": {"planning.x": [1]}},
            "nearest",
        ),
        (
            {"is_iterative_train_mdrnn": True, "iterative_trainer.collector_settings": {"seed": 1}},
            "collector_settings takes keys under planning",
        ),
        ({"device": "cuda:99"}, "no such GPU"),
    ],
)
def test_infeasible_run_is_rejected_before_writing_files(command, settings, cause):
    assert cause in command.get_error(settings)
    assert not list(Path().iterdir())


def test_insufficient_disk_space_is_rejected_with_estimate(command, monkeypatch):
    monkeypatch.setattr("shutil.disk_usage", lambda _: type("Usage", (), {"free": 10**6}))
    assert "need about 32.2 MB of disk" in command.get_error({"is_generate_data": True})


@pytest.mark.parametrize("assignment", ["sede=1", "experiment_name=Absent"])
def test_invalid_config_is_rejected_without_importing_torch(assignment):
    # experiment_name=Absent is a valid config, which a stage rejects for a missing input.
    script = "import main, sys; sys.exit(main.main(sys.argv[1:]) + ('torch' in sys.modules))"
    process = subprocess.run(
        [sys.executable, "-c", script, "--set", assignment],
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 2
    assert "Traceback" not in process.stderr
