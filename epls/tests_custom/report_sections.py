"""The report's tables of scores, and its sections on tuning, comparisons and model tests."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from epls.tests_custom.report import Section
from epls.tests_custom.session import Session, format_agent_name
from epls.utility.numerics.statistics import format_mean_and_std, format_summary
from epls.utility.storage.files import read_json
from epls.utility.storage.sessions import (
    MODEL_RECORD_FILE,
    PLOT_FILE,
    RESULTS_FILE,
    TABLE_FILE,
    list_finished_sessions,
)
from epls.utility.storage.tables import Rows, format_score_columns

_STUDY_LABELS = {
    "comparisons": ("Planners compared", "Score against budget and against time"),
    "ntbea_sessions": ("NTBEA", "Mean score of the evaluations that used each option"),
    "retests": ("Iterations retested", "Each iteration's backup, on the test seeds"),
    "model_test_results": ("Model tests", "Prediction error by horizon"),
}
"""The section title and plot caption, by the study's directory name."""


def format_score_rows(sessions: Sequence[Session], current_models: Collection[str]) -> Rows:
    """Return one row per session. `current_models` are the identities of the stored agents."""
    has_task = any(session.task for session in sessions)
    return [
        {
            "session": session.directory.name.partition("_")[0],
            "experiment": session.directory.parents[1].name,
            "model": session.model,
            "is_current_model": session.model in current_models,
            "training_seed": session.result.get("model", {}).get("seed"),
            "scenario": session.scenario.name,
            "conditions": session.conditions,
            "planner": format_agent_name(
                session.agent, session.config["planning"]["planning_agent"]
            ),
            "environment": "stock" if session.rollout_settings.uses_stock else "simulator",
            "trials": session.result["trials"],
            **format_score_columns(session.result),
            **{key: session.result[key] for key in ("success_rate", "coverage", "ms_per_decision")},
            "proposal_alone": session.result.get("proposal_alone", {}).get("mean"),
            "random_play": session.result.get("random_play", {}).get("mean"),
            "aids": ", ".join(session.aids or ()),
        }
        | (
            {"violation_rate": session.result.get("violation_rate"), "task": str(session.task)}
            if has_task
            else {}
        )
        for session in sessions
    ]


def format_metric_rows(sessions: Sequence[Session]) -> Rows:
    """Return one row per metric of each session."""
    return [
        {
            "session": session.directory.name.partition("_")[0],
            "task": str(session.task),
            "metric": name,
            **format_score_columns(metric),
        }
        for session in sessions
        for name, metric in session.result.get("metrics", {}).items()
    ]


def format_paired_rows(sessions: Sequence[Session]) -> Rows:
    """Return one row of paired differences per session that used `compare_with`."""
    return [
        {
            "session": session.directory.name,
            "compared_with": compared_result["experiment"],
            "our_mean": session.result["mean"],
            "their_mean": compared_result["mean"],
            **{
                f"difference_{key}": value
                for key, value in format_score_columns(compared_result["difference"]).items()
            },
        }
        for session in sessions
        if (compared_result := session.result.get("compared"))
    ]


def condense_score_rows(rows: Rows) -> Rows:
    """Merge the columns of `format_score_rows` into few enough for a page, without empty ones."""
    rows = [
        {
            "session": row["session"],
            "scenario": row["scenario"],
            "agent": row["planner"],
            "score": format_mean_and_std(row),
            **{
                key: row[key] for key in ("trials", "success_rate", "proposal_alone", "random_play")
            },
            "violation_rate": row.get("violation_rate"),
            "ms_per_decision": row["ms_per_decision"],
            "model": row["model"][:8] + ("" if row["is_current_model"] else ", replaced"),
            "conditions": "; ".join(
                filter(None, (row["environment"], row["conditions"], row.get("task"), row["aids"]))
            ),
        }
        for row in rows
    ]
    keys = [key for key in rows[0] if any(row[key] is not None for row in rows)]
    return [{key: row[key] for key in keys} for row in rows]


def build_study_sections(directory: Path, current_models: Collection[str]) -> Iterator[Section]:
    """Yield a section for the latest finished session of each study in `_STUDY_LABELS`."""
    for directory_name, (title, caption) in _STUDY_LABELS.items():
        for session_directory in list_finished_sessions(directory / directory_name)[-1:]:
            images = {caption: (session_directory / PLOT_FILE).read_bytes()}
            frame_grid_paths = (
                path for path in sorted(session_directory.glob("*.png")) if path.name != PLOT_FILE
            )
            images |= {
                f"{path.stem}: real above, dreamed below": path.read_bytes()
                for path in frame_grid_paths
            }
            rows = read_json((session_directory / TABLE_FILE).with_suffix(".json"))
            record_path = session_directory / MODEL_RECORD_FILE
            model = read_json(record_path)["identity"] if record_path.exists() else None
            source = f"From {directory_name}/{session_directory.name}"
            note, tables = "", {}
            if directory_name == "ntbea_sessions":
                tables = {"Every option": rows}
                note, rows = _describe_tuning(read_json(session_directory / RESULTS_FILE))
            elif directory_name == "model_test_results":
                tables = {"Every test": rows}
                note, rows = _describe_model_tests(rows)
            note = f"{source}, {format_model(model, current_models)}.{note}"
            yield Section(title, note, rows, images, tables)


def format_model(identity: str | None, current_models: Collection[str]) -> str:
    if identity is None:
        return "whose model is not recorded"
    return f"of model {identity}" + ("" if identity in current_models else ", not the current one")


def _describe_tuning(result: Mapping[str, Any]) -> tuple[str, Rows]:
    """Return NTBEA's scores on fresh seeds as text, and its winner's settings."""
    note = (
        f" On {result['winner']['trials']} seeds that the search did not use, the winner scores "
        f"{format_summary(result['winner'])}, and the initial config "
        f"{format_summary(result['start'])}. The paired difference is "
        f"{format_summary(result['difference'])}."
    )
    return note, [{"setting": key, "winner": json.dumps(x)} for key, x in result["best"].items()]


def _describe_model_tests(rows: Rows) -> tuple[str, Rows]:
    """Return the number of failed tests as text, and each error that exceeds its limit."""
    failures = [
        {"failed_test": row["test"], "error": name, "value": row[f"{name}_error"], "limit": limit}
        for row in rows
        for key, limit in row.items()
        if key.endswith("_limit")
        and not row[f"{(name := key.removesuffix('_limit'))}_error"] <= limit
    ]
    return f" {sum(not row['passed'] for row in rows)} of {len(rows)} tests failed.", failures
