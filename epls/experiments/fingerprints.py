"""Hashes from which collection seeds, policy checkpoint names and session keys derive.

They hash the keys of config version 1, so that what an earlier release started still resumes.
"""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from epls.environment.batch_defaults import BATCH_DEFAULTS
from epls.experiments.artifacts import TrainedAgent, read_trained_agent
from epls.experiments.budgets import get_initial_budget
from epls.experiments.config import AGENT_BLOCKS, Config
from epls.experiments.config_migration import to_hashed_form, to_hashed_tuning
from epls.experiments.paths import find_opponent_path
from epls.policies.vtrace.settings import LearningSettings
from epls.tests_custom.benchmark import Benchmark
from epls.utility.config.credentials import redact_credentials
from epls.utility.config.layers import list_fields
from epls.utility.config.settings import compute_fingerprint
from epls.utility.config.user_code import compute_module_checksums
from epls.utility.runtime.versions import get_versions
from epls.world_model.model import WorldModel


def dump_hashed_settings(config: Config, exclude_defaults: bool = False) -> dict[str, Any]:
    """Dump the config with the key names that fingerprints hash (those of config version 1).

    With `exclude_defaults`, a key that a later release adds does not change any fingerprint.
    """
    values = config.model_dump(exclude_defaults=exclude_defaults)
    if exclude_defaults:
        _exclude_batch_defaults(config, values)
    _restore_floats(config, values.get("policy", {}))
    return to_hashed_form(values, not exclude_defaults)


def fingerprint_agent(config: Config, trained_agent: TrainedAgent) -> str:
    """Hash a trained agent's identity and the settings that affect its behavior."""
    settings = dump_hashed_settings(config)
    return compute_fingerprint(
        trained_agent.identity,
        [settings[name] for name in AGENT_BLOCKS],
        config.seed,
        config.device,
        redact_credentials(config.game_arguments),
        settings["real_environment"],
        *_identify_opponent(config),
    )


def fingerprint_collection(config: Config, expert: TrainedAgent | None) -> str:
    """Hash the settings of the initial data collection, excluding other games' blocks."""
    settings, game_key = dump_hashed_settings(config), config.entry.key
    changed_settings = dump_hashed_settings(config, exclude_defaults=True).get(
        "real_environment", {}
    )
    environment = {
        key: value for key, value in changed_settings.items() if not isinstance(value, dict)
    }
    if game_key in settings["real_environment"]:
        environment[game_key] = settings["real_environment"][game_key]
    expert_inputs = [fingerprint_agent(config, expert), settings["exploration"]] if expert else []
    return compute_fingerprint(
        config.data_generator.sequence_length,
        environment,
        *expert_inputs,
        *filter(None, [get_initial_budget(config)]),
        *_identify_opponent(config),
    )


def fingerprint_policy_training(
    config: Config,
    action_repeat: int,
    inputs: Sequence[Any] = (),
    section_names: Sequence[str] = (),
) -> str:
    """Hash a policy training's inputs, plus `inputs` and the sections in `section_names`.

    Stopping criteria are excluded, so that raising them resumes the same training.
    """
    settings = dump_hashed_settings(config, exclude_defaults=True)
    policy = settings.get("policy", {})
    for key in ("generations", "target_score", "fixed_cores"):
        policy.pop(key, None)
    if not config.policy.get_block(LearningSettings).is_annealing:
        for key in ("frames", "validations"):
            policy["learning"].pop(key, None)
    policy = {key: value for key, value in policy.items() if value != {}}
    conditions = [
        config.game_id,
        action_repeat,
        redact_credentials(config.game_arguments),
        config.seed,
    ]
    sections = [settings.get(name, {}) for name in ("real_environment", *section_names)]
    return compute_fingerprint(
        [*conditions, policy, *inputs, *_identify_opponent(config)], sections
    )


def fingerprint_tuning(config: Config, model: WorldModel) -> str:
    """Hash a tuning session's inputs, excluding `iterations` and `is_reload_session`."""
    tuning = to_hashed_tuning(
        dump_hashed_settings(config)["ntbea_tuning"], config.planning.planning_agent
    )
    del tuning["iterations"], tuning["is_reload_session"]
    return compute_fingerprint(fingerprint_agent(config, model), tuning, config.scenarios[0].name)


def fingerprint_benchmark(
    config: Config, trained_agent: TrainedAgent, benchmark: Benchmark, *inputs: Any
) -> str:
    """Hash the agent, the benchmark's settings and seeds, the library versions and `inputs`.

    The source files of the user's modules count too, so that no session resumes across an edit.
    """
    checksums = compute_module_checksums(config.modules)
    trial_settings = [
        asdict(benchmark.rollout_settings),
        list(benchmark.seeds),
        benchmark.runner.batch_size,
    ]
    return compute_fingerprint(
        fingerprint_agent(config, trained_agent),
        trial_settings,
        get_versions(config.entry.libraries),
        checksums,
        *inputs,
    )


def _exclude_batch_defaults(config: Config, values: dict[str, Any]) -> None:
    """Omit the planner's values that were version 1's defaults, instead of today's defaults."""
    for dotted_key, old_default in BATCH_DEFAULTS.items():
        if dotted_key.startswith("planning."):
            _, block_key, key = dotted_key.split(".")
            block = values.setdefault("planning", {}).setdefault(block_key, {})
            block[key] = config.get_value(dotted_key)
            if block[key] == old_default:
                del block[key]
            if not block:
                del values["planning"][block_key]


def _restore_floats(config: Config, policy: dict[str, Any]) -> None:
    """Give each dotted-key override its setting's type: a config file reads 80.0 as 80."""
    float_keys = {key for key, field in list_fields(type(config)) if field.annotation is float}
    for block in policy.values():
        for overrides in block.values() if isinstance(block, dict) else ():
            for key in float_keys.intersection(overrides if isinstance(overrides, dict) else ()):
                overrides[key] = (
                    float(overrides[key]) if type(overrides[key]) is int else overrides[key]
                )


def _identify_opponent(config: Config) -> list[str]:
    path = find_opponent_path(config)
    return [read_trained_agent(path).identity] if path else []
