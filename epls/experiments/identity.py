"""The inputs that identify each kind of artifact, and their comparison with the stored ones.

Inputs are a flat dict: the `Hashed` settings that a stage reads, by dotted key, and a hash of each
artifact that it reads. This module does not import torch.
"""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from epls.environment.registry import get_game_entries
from epls.experiments.artifact_headers import ArtifactHeader
from epls.experiments.budgets import get_initial_budget, get_world_model_budget
from epls.experiments.config import AGENT_BLOCKS, Config, build_config_type
from epls.experiments.paths import find_opponent_path
from epls.planning.registry import PLANNERS
from epls.policies.registry import POLICY_KINDS
from epls.utility.config.credentials import redact_credentials
from epls.utility.config.layers import list_fields
from epls.utility.config.settings import Hashing, compute_fingerprint
from epls.utility.storage.episodes import IMPORTED_KEY, StoredEpisode

type Inputs = dict[str, Any]

ADAPTER_KEYS = (
    "action_repeat",
    "wrappers",
    "real_environment.observation",
    "real_environment.parts",
    "real_environment.unbounded_action_scale",
    "real_environment.info_keys",
)
GAME_KEYS = ("game", "game_arguments", *ADAPTER_KEYS)
RESTART_KEYS = (
    *GAME_KEYS,
    "seed",
    "latent_size",
    "vae",
    "mdrnn",
    "vae_weights",
    "is_value_of_cost",
)
"""A network never continues its training across a change to one of these."""


def describe_collection(config: Config, expert_identity: str | None) -> Inputs:
    """Return the inputs of each initial episode. Their number changes no episode."""
    expert_keys = ("exploration",) if expert_identity else ()
    keys = "data_generator.sequence_length", "real_environment", *expert_keys
    inputs = {"expert": expert_identity, "max_frames": get_initial_budget(config)}
    return read_settings(config, *keys) | _describe_opponent(config) | inputs


def describe_import(config: Config) -> Inputs:
    """Return the inputs of each imported episode, besides its content."""
    inputs = read_settings(config) | {IMPORTED_KEY: True}
    del inputs["seed"]
    return inputs


def describe_vae(config: Config, episodes: Iterable[StoredEpisode]) -> Inputs:
    keys = "latent_size", "vae", "vae_trainer", "mdrnn_trainer.train_test_files_ratio"
    return read_settings(config, *keys) | describe_episodes(episodes)


def describe_mdrnn(
    config: Config, episodes: Iterable[StoredEpisode], vae_identity: str, is_value_of_cost: bool
) -> Inputs:
    """Return an MDRNN's inputs, with the planning cost's weights if its critic learns that cost."""
    learns_cost = is_value_of_cost and config.mdrnn.actor_critic_units > 0
    cost_keys = (f"simulated_environment.{config.entry.key}",) if learns_cost else ()
    return (
        read_settings(config, "mdrnn", "mdrnn_trainer", *cost_keys)
        | describe_episodes(episodes)
        | {"vae_weights": vae_identity, "is_value_of_cost": learns_cost}
    )


def describe_iteration(config: Config, initial_episodes: Iterable[StoredEpisode]) -> Inputs:
    """Return the inputs of each iteration. Their number matters only in dividing a budget."""
    keys = "iterative_trainer", "vae_trainer", "mdrnn_trainer", "exploration", "real_environment"
    inputs = read_settings(config, *keys, *AGENT_BLOCKS) | _describe_opponent(config)
    for key in (
        "planning.objective",  # validation scores the game's own reward
        "iterative_trainer.num_iterations",
        "vae_trainer.max_epochs",
        "mdrnn_trainer.max_epochs",
    ):
        del inputs[key]
    budget = get_world_model_budget(config)
    inputs["budget"] = budget and [budget, config.iterative_trainer.min_iterations]
    return inputs | describe_episodes(initial_episodes) | {"is_vae_frozen": bool(config.forced_vae)}


def describe_policy(config: Config) -> Inputs:
    return read_settings(config, "policy", "real_environment") | _describe_opponent(config)


def describe_hyperparameters(config: Config, is_policy: bool) -> Inputs:
    """Return the settings that shape a policy or a world model, for display."""
    blocks = "latent_size", "data_generator", "vae", "vae_trainer", "mdrnn", "mdrnn_trainer"
    keys = (
        ("policy",) if is_policy else (*blocks, "iterative_trainer", "exploration", *AGENT_BLOCKS)
    )
    return read_settings(config, "max_environment_steps", *keys)


def describe_episodes(episodes: Iterable[StoredEpisode]) -> Inputs:
    """Identify episodes by their content, independently of their paths."""
    episodes = list(episodes)
    checksums = sorted((episode.info.seed, episode.compute_checksum()) for episode in episodes)
    inputs = {"episode_count": len(checksums), "episodes": compute_fingerprint(checksums)}
    is_imported = any(IMPORTED_KEY in episode.info.inputs for episode in episodes)
    return inputs | ({IMPORTED_KEY: True} if is_imported else {})


def fingerprint_inputs(inputs: Inputs, *parts: Any) -> str:
    """Hash `inputs` without the defaults, so that a later release's new key changes nothing."""
    defaults = _get_defaults(build_config_type())
    return compute_fingerprint(
        {key: value for key, value in inputs.items() if value != defaults.get(key)}, *parts
    )


def find_changes(stored_inputs: Mapping[str, Any], inputs: Inputs) -> dict[str, list[Any]]:
    """Return [stored, new] for each input that differs. An absent key counts as its default."""
    stored_values = _get_defaults(build_config_type()) | dict(stored_inputs)
    pairs = {key: [stored_values.get(key), value] for key, value in inputs.items()}
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def format_changes(changes: Mapping[str, list[Any]]) -> str:
    return ", ".join(f"{key} ({old} -> {new})" for key, (old, new) in changes.items())


def is_under_any(key: str, parent_keys: Iterable[str]) -> bool:
    return any(f"{key}.".startswith(f"{parent_key}.") for parent_key in parent_keys)


def read_settings(config: Config, *keys: str) -> Inputs:
    """Return the game, the seed, and the `Hashed` settings under `keys` that this config uses."""
    keys, unused_blocks = (*GAME_KEYS, "seed", *keys), _list_unused_blocks(config)
    inputs = {
        key: config.get_value(key)
        for key, field in list_fields(type(config))
        if is_under_any(key, keys)
        and not is_under_any(key, unused_blocks)
        and Hashing.UNHASHED not in field.metadata
    }
    arguments = redact_credentials(config.game_arguments)
    return inputs | {"game": config.game_id, "game_arguments": arguments}


def _list_unused_blocks(config: Config) -> list[str]:
    """Return the blocks of the games, planners and policy kinds that `config` does not select."""
    collector = config.iterative_trainer.collector_settings.get("planning.planning_agent")
    planners = config.planning.planning_agent, str(collector).upper()
    game_blocks = [
        f"{section}.{entry.key}"
        for entry in get_game_entries().values()
        for section in entry.sections
        if entry.key != config.entry.key
    ]
    policy_blocks = {block for kind in POLICY_KINDS.values() for block in kind.blocks}
    return [
        *game_blocks,
        *(f"planning.{entry.block}" for name, entry in PLANNERS.items() if name not in planners),
        *(
            f"policy.{block}"
            for block in policy_blocks - set(POLICY_KINDS[config.policy.kind].blocks)
        ),
    ]


def _describe_opponent(config: Config) -> Inputs:
    path = find_opponent_path(config)
    return {"opponent": path and ArtifactHeader.read(path).content_key}


@cache  # `find_changes` runs once per stored episode
def _get_defaults(config_type: type[Config]) -> Inputs:
    return {key: field.default for key, field in list_fields(config_type)}
