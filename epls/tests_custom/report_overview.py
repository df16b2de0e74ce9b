"""The top of the report: the score with its conditions, and warnings about what looks wrong."""

import json
from collections.abc import Iterator, Mapping, Sequence

from epls.tests_custom.report import Section
from epls.tests_custom.session import Session, format_agent_name
from epls.utility.numerics.statistics import format_mean_and_std, format_score, format_summary
from epls.utility.storage.episodes import StoredEpisode, count_decisions, has_reward

_MAX_RELATIVE_ERROR = 0.95


def build_overview_section(session: Session | None, warnings: Sequence[str]) -> Section:
    """`session` is the latest one of the current agent under the config's conditions."""
    if not session:
        return Section("Score", "This agent has no score under these settings.", warnings=warnings)
    result, config, aids = session.result, session.config, session.aids
    model, note = result.get("model", {}), f"The mean return over {result['trials']} episodes"
    if result["ci95"]:
        low, high = (
            format_score(x, std=result["std"], mean=result["mean"]) for x in result["ci95"]
        )
        note += f", with its standard deviation. The 95% interval over episodes is {low} to {high}"
    training = (
        f"{model['frames']:,} environment steps, one run with seed {model['seed']}"
        if model.get("seed") is not None
        else model and f"{model['frames']:,} environment steps"
    )
    conditions = {
        "Game": f"{session.game} {session.conditions}",
        "Wrappers": config.get("wrappers") and json.dumps(config["wrappers"], ensure_ascii=False),
        "Environment": "stock" if session.rollout_settings.uses_stock else "simulator",
        "Episodes": f"{session.scenario.name}, seeds {result['seeds'][0]} to {result['seeds'][-1]}",
        "Observation": config["real_environment"].get("observation"),
        "Action repeat": session.action_repeat,
        "Agent": format_agent_name(session.agent, config["planning"]["planning_agent"]),
        "Task": session.task,
        "Model": session.model,
        "Training": training,
        "Aids": aids is not None and (", ".join(aids) or "none: observation and reward alone"),
        "Policy alone": "proposal_alone" in result
        and format_mean_and_std(result["proposal_alone"]),
        "Random play": "random_play" in result and format_mean_and_std(result["random_play"]),
    }
    return Section(
        "Score",
        f"{note}.",
        headline=format_mean_and_std(result),
        facts={name: str(value) for name, value in conditions.items() if value},
        warnings=warnings,
    )


def diagnose_rewards(episodes: Sequence[StoredEpisode]) -> Iterator[str]:
    if episodes and not has_reward(episodes):
        yield (
            f"No reward was seen: it is 0 in all {count_decisions(episodes):,} training decisions. "
            "Collect more episodes, raise action_repeat, or train on a dataset that earns some."
        )


def diagnose_model(held_out: Mapping[str, float]) -> Iterator[str]:
    """Compare the held-out latent error at the longest horizon with that of a constant latent."""
    horizons = [
        int(name.rpartition("_")[2]) for name in held_out if "nothing_changes_after" in name
    ]
    if horizon := max(horizons, default=0):
        error, baseline = (held_out[f"{x}_after_{horizon}"] for x in ("latent", "nothing_changes"))
        if not error < _MAX_RELATIVE_ERROR * baseline:
            yield (
                f'The model predicts no better than "nothing changes": its held-out error at '
                f"horizon {horizon} is {error:.3g}, against {baseline:.3g}. Train it longer or on "
                "more episodes, and check that agent_input.png shows what moves."
            )


def diagnose_score(session: Session) -> Iterator[str]:
    result = session.result
    if difference := result.get("proposal_alone", {}).get("difference"):
        low = difference["ci95"][0] if difference["ci95"] else difference["mean"]
        if low <= 0:
            yield (
                "The planner is not measurably better than its policy alone: the paired difference "
                f"is {format_summary(difference)}. More trials may show a gain; otherwise "
                "planning.planning_agent PROPOSAL plays as well, and faster."
            )
    if "random_play" in result and result["mean"] <= result["random_play"]["mean"]:
        yield "The agent scores no better than random play."
