"""The record of a finished run, from which the study's tables and figures are made."""

import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from epls.experiments.config import Config
from epls.experiments.datasets.sources import list_file_versions, open_dataset
from epls.utility.config.layers import list_fields
from epls.utility.config.settings import compute_fingerprint
from epls.utility.config.user_code import compute_module_checksums
from epls.utility.runtime.versions import get_versions
from epls.utility.storage.curves import COLLECTION_TAG, VALIDATION_TAG, Curves
from epls.utility.storage.files import discard_if_corrupt, expand_user_path, read_json, write_json

type Record = dict[str, Any]

_RECORD_FILE = "run.json"
_IGNORED_KEYS = ("runs_dir", "device", "study.", "cluster.", "visualization.")


def fingerprint_run(config: Config, borrowed_paths: Sequence[Path]) -> str:
    """Hash what a score depends on: the settings, the files that it reads, and the libraries."""
    values = (
        config.to_json()["game_arguments"],
        {
            key: config.get_value(key)
            for key, _ in list_fields(type(config))
            if not key.startswith((*_IGNORED_KEYS, "game_arguments")) and not key.endswith("_cores")
        },
    )
    checksums = [zlib.crc32(path.read_bytes()) for path in borrowed_paths]
    directories = [expand_user_path(config.data_dir)] if config.data_dir else []
    directories += [open_dataset(config.dataset).directory] if config.dataset else []
    return compute_fingerprint(
        values,
        checksums + compute_module_checksums(config.modules),
        list(map(list_file_versions, directories)),
        get_versions(config.entry.libraries),
    )


def read_record(directory: Path, fingerprint: str) -> Record | None:
    """Return the record in `directory`, if a run with this `fingerprint` left it."""
    if (path := directory / _RECORD_FILE).exists():
        with discard_if_corrupt():
            content = read_json(path)
            return content["record"] if content["fingerprint"] == fingerprint else None
    return None


def write_record(
    directory: Path, fingerprint: str, config: Config, results: Mapping[str, Any]
) -> None:
    """Store the score of the first scenario, with its conditions and the learning curve."""
    scenario_name = config.scenarios[0].name
    result = results["planning_tests"][scenario_name]
    record: Record = {"game": config.game_id, "scenario": scenario_name}
    record |= {key: result[key] for key in ("mean", "returns", "success_rate", "ms_per_decision")}
    record |= {
        "proposal_returns": result.get("proposal_alone", {}).get("returns"),
        "model": result["model"],
        "aids": result["conditions"]["aids"],
        "published": _find_published_scores(config, result["conditions"]["aids"], results),
        "curve": _read_curve(config) if config.is_training else None,
    }
    write_json(directory / _RECORD_FILE, {"fingerprint": fingerprint, "record": record})


def _find_published_scores(
    config: Config, aids: Sequence[str], results: Mapping[str, Any]
) -> dict[str, float]:
    """Return the scores of each protocol that a run from scratch, without aids, has followed."""
    is_plain = not (aids or config.wrappers or config.planning.task)
    if not (is_plain and results.keys() & {"generate_data", "train_policy"}):
        return {}
    return {
        method: score
        for protocol in config.entry.protocols
        if all(config.get_value(key) == value for key, value in protocol.settings.items())
        and config.test_suite.trials >= protocol.min_trials
        for method, score in protocol.scores.get(config.game_id, {}).items()
    }


def _read_curve(config: Config) -> dict[str, Any] | None:
    """Return the validation scores or, without validation, the returns of collection."""
    from epls.experiments.curve_logs import get_curve_directory  # it imports torch

    experiment, is_policy = config.select_agent_experiment(), config.chosen_agent == "policy"
    curves = Curves.read(get_curve_directory(experiment, is_policy)).join_segments()
    tag = VALIDATION_TAG if VALIDATION_TAG in curves else COLLECTION_TAG
    if not (points := curves.get(tag)):
        return None
    steps, scores, seconds = zip(*points, strict=True)
    source = "validation" if tag == VALIDATION_TAG else "collection"
    return {
        "source": source,
        "steps": steps,
        "scores": scores,
        "minutes": [x / 60 for x in seconds],
    }
