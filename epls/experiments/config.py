"""The root config, composed of each component's settings. This module does not import torch."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, model_validator

from epls.environment.registry import (
    NO_GAME,
    GameEntry,
    find_game_entry,
    get_default_game,
    get_game_entries,
)
from epls.environment.scenario import Scenario
from epls.environment.settings import (
    ExplorationSettings,
    RealEnvironmentSettings,
    WrapperSettings,
    get_wrapper_name,
)
from epls.experiments.config_migration import CONFIG_FORMAT
from epls.experiments.experiment import Experiment
from epls.experiments.multirun.settings import StudySettings
from epls.experiments.settings import DataSettings, IterativeSettings, NtbeaSettings
from epls.mdrnn.settings import MdrnnSettings, MdrnnTrainerSettings
from epls.planning.settings import NO_TASK, PlanningSettings, build_planning_type
from epls.play.settings import PlaySettings, VisualizationSettings
from epls.policies.settings import PolicySettings, build_policy_type
from epls.tests_custom.settings import ComparisonSettings, TestSuiteSettings
from epls.tuning.settings import EvolutionSettings
from epls.utility.config.credentials import redact_credentials
from epls.utility.config.layers import (
    merge_dicts,
    unflatten_keys,
    validate_settings,
)
from epls.utility.config.settings import (
    LOWER_CASE,
    Count,
    DirectoryName,
    Hashed,
    NonNegativeInt,
    Settings,
    Text,
    Unhashed,
    add_blocks,
)
from epls.utility.parallel.settings import ClusterSettings
from epls.utility.runtime.errors import InputError
from epls.utility.storage.files import expand_user_path
from epls.vae.settings import VaeSettings, VaeTrainerSettings
from epls.world_model.settings import SimulationSettings

AGENT_BLOCKS = ("planning", "evolution_handler", "simulated_environment")
"""The config sections that control how an agent plans with a trained model."""


class Config(Settings):
    """The root config. `build_config_type` adds each game's, planner's and policy kind's block."""

    game: Hashed[Text] = get_default_game().id
    """A Gymnasium id, or `module:Id` to first import the module that registers the id. `none`
    trains on `dataset` without any environment."""
    game_arguments: Hashed[dict[str, JsonValue]] = {}
    """Keyword arguments for `gymnasium.make`, plus `modification` in games that support one."""
    wrappers: Hashed[Annotated[list[Text | WrapperSettings], Field(max_length=100)]] = []
    """Wrappers around the environment, innermost first. Each is the name of a class in
    `gymnasium.wrappers`, or `module:Class`, or `{"name": ..., "arguments": {...}}`."""
    extensions: Unhashed[list[Text]] = []
    """Python files or modules to import, which register games, planners or genetic operators."""
    experiment_name: Unhashed[DirectoryName] = "World_Model"
    """The output directory under `runs_dir`, and the name of the model to load. A run that trains
    defaults to `World_Model_<game>`, and any other to the game's pretrained model if it has one."""
    pretrained_models: Unhashed[dict[Text, DirectoryName]] = {}
    """By game id, another pretrained model to use in place of the game's own."""
    runs_dir: Unhashed[Text] = "runs"
    """The parent directory of all experiment directories."""
    seed: Hashed[NonNegativeInt] = 0
    """The root random seed, which makes the whole run reproducible."""
    device: Unhashed[
        Annotated[str, LOWER_CASE, Field(pattern=r"^(auto|cpu|cuda(:[0-9]{1,2})?)$")]
    ] = "auto"
    """The torch device: `cpu`, `cuda` or `cuda:<index>`. `auto` trains the world model on a CUDA
    GPU if a trial there matches the CPU's, and runs everything else on the CPU."""
    agent: Hashed[Annotated[Literal["auto", "planner", "policy"], LOWER_CASE]] = "auto"
    """The agent to evaluate and play. `auto` selects the policy if this run trains one or if the
    experiment has no world model, and the planner otherwise."""
    iteration: Hashed[Literal["best"] | NonNegativeInt] = "best"
    """Which of the experiment's world models to evaluate and play: the iteration with the best
    validation score, or the iteration with this number. 0 is the model before iterating."""
    opponent: Unhashed[DirectoryName | None] = None
    """The name of an experiment whose agent is the opponent, in games that have one."""

    is_generate_data: Unhashed[bool] = False
    """Collect the initial training episodes."""
    is_train_vae: Unhashed[bool] = False
    """Train the VAE on the initial episodes."""
    is_train_mdrnn: Unhashed[bool] = False
    """Train the MDRNN on the latent sequences of the initial episodes."""
    is_iterative_train_mdrnn: Unhashed[bool] = False
    """Retrain the model iteratively on episodes that the planner collects, and store it as
    `iterative_<experiment_name>`."""
    is_train_policy: Unhashed[bool] = False
    """Train a policy of the kind that `policy.kind` selects."""
    is_ntbea_param_tune: Unhashed[bool] = False
    """Tune the planner's hyperparameters with NTBEA."""
    is_compare_planners: Unhashed[bool] = False
    """Evaluate several planners at equal budgets of model steps."""
    is_export_onnx: Unhashed[bool] = False
    """Export the encoder, the proposal policy and the planner to ONNX."""
    is_export_minari: Unhashed[bool] = False
    """Export the experiment's training episodes as a Minari dataset."""
    is_play: Unhashed[bool] = False
    """Watch the agent or play manually, in a window."""
    is_dream_play: Hashed[bool] = False
    """Play inside the world model. This enables `is_play`."""
    is_manual_control: Hashed[bool] = False
    """Play by hand, with the arrow keys. This enables `is_play`."""

    dataset: Unhashed[Text | None] = None
    """Episodes to train on instead of collecting the initial ones: a directory of .npz files, or
    the id or the directory of a Minari dataset."""
    data_dir: Unhashed[Text | None] = None
    """The directory of training episodes. Defaults to the output directory of `data_generator`."""
    is_verify_episodes: Unhashed[bool] = True
    """Replay the start of stored episodes before training on them, to detect a changed game."""
    forced_vae: Unhashed[DirectoryName | None] = None
    """The name of another experiment whose VAE is used, frozen."""
    latent_size: Hashed[Count] = 32
    """The number of latents into which the VAE compresses images. A state vector adds its own."""
    action_repeat: Hashed[Annotated[int, Field(ge=1, le=100)]] = 1
    """The number of environment steps for which each action is repeated."""
    max_environment_steps: Hashed[Annotated[int, Field(ge=100, lt=2**63)] | None] = None
    """The maximum number of environment steps for learning, validation included. It counts
    simulator frames, so an action repeat or a frame skip of 4 uses 4 per decision."""

    data_generator: DataSettings = DataSettings()
    real_environment: RealEnvironmentSettings = RealEnvironmentSettings()
    vae: VaeSettings = VaeSettings()
    vae_trainer: VaeTrainerSettings = VaeTrainerSettings()
    mdrnn: MdrnnSettings = MdrnnSettings()
    mdrnn_trainer: MdrnnTrainerSettings = MdrnnTrainerSettings()
    iterative_trainer: IterativeSettings = IterativeSettings()
    exploration: ExplorationSettings = ExplorationSettings()
    simulated_environment: SimulationSettings = SimulationSettings()
    planning: PlanningSettings = PlanningSettings()
    evolution_handler: EvolutionSettings = EvolutionSettings()
    policy: PolicySettings = PolicySettings()
    ntbea_tuning: NtbeaSettings = NtbeaSettings()
    planner_comparison: ComparisonSettings = ComparisonSettings()
    test_suite: TestSuiteSettings = TestSuiteSettings()
    play: PlaySettings = PlaySettings()
    visualization: VisualizationSettings = VisualizationSettings()
    study: StudySettings = StudySettings()
    cluster: ClusterSettings = ClusterSettings()

    @model_validator(mode="after")
    def _validate_scenario_names(self) -> Self:
        valid_names = [scenario.name for scenario in self.entry.scenarios]
        names_by_key: dict[str, Sequence[str | None]] = {
            "test_suite.scenarios": self._list_scenario_names(),
            "iterative_trainer.test_scenario": [self.iterative_trainer.test_scenario],
        }
        for name, block in self.policy:
            if scenario_name := getattr(block, "validation_scenario", None):
                names_by_key[f"policy.{name}.validation_scenario"] = [scenario_name]
        for key, names in names_by_key.items():
            if unknown_names := [name for name in names if name not in (None, *valid_names)]:
                raise ValueError(
                    f'{key}: no scenario "{unknown_names[0]}". Use {", ".join(valid_names)}.'
                )
        return self

    @model_validator(mode="after")
    def _validate_wrappers(self) -> Self:
        if redact_credentials(self.wrappers) != self.wrappers:
            raise ValueError(
                "wrappers: an argument holds a credential, which would be stored with the results. "
                "Let the wrapper read it from an environment variable."
            )
        return self

    @property
    def game_id(self) -> str:
        """`game` without its module prefix, as stored files record it."""
        return self.game.rpartition(":")[2]

    @property
    def modules(self) -> list[str]:
        """The user modules to import: `extensions`, then the prefixes of `game` and `wrappers`."""
        qualified_names = self.game, *map(get_wrapper_name, self.wrappers)
        prefixes = (name.rpartition(":")[0] for name in qualified_names)
        return [name for name in dict.fromkeys((*self.extensions, *prefixes)) if name]

    @property
    def entry(self) -> GameEntry:
        return find_game_entry(self.game_id)

    @property
    def pretrained_model(self) -> str | None:
        return self.pretrained_models.get(self.entry.id, self.entry.pretrained_model)

    @property
    def experiment(self) -> Experiment:
        return Experiment(expand_user_path(self.runs_dir), self.experiment_name)

    def get_experiment(self, name: str) -> Experiment:
        return Experiment(self.experiment.runs_dir, name)

    @property
    def is_training(self) -> bool:
        """Whether any enabled stage writes episodes or a network."""
        return (
            self.is_generate_data
            or self.is_train_vae
            or self.is_train_mdrnn
            or self.is_iterative_train_mdrnn
            or self.is_train_policy
        )

    @property
    def has_environment(self) -> bool:
        return self.game != NO_GAME

    @property
    def is_importing_data(self) -> bool:
        return bool(self.dataset) and (self.is_train_vae or self.is_train_mdrnn)

    @property
    def policy_experiment(self) -> Experiment:
        """The experiment to which this run would write a policy."""
        return self.experiment.iterative if self.is_iterative_train_mdrnn else self.experiment

    def select_agent_experiment(self) -> Experiment:
        """Return the experiment that holds the agent to evaluate or play."""
        if self.is_train_policy and self.chosen_agent == "policy":
            return self.policy_experiment
        return self.experiment.select_agent(self.agent, self.iteration)

    @property
    def is_manual_game_play(self) -> bool:
        """Whether the user plays the real game, which requires no trained agent."""
        return self.is_play and self.is_manual_control and not self.is_dream_play

    @property
    def chosen_agent(self) -> str:
        """`agent`, with `auto` resolved to `policy` if this run trains one."""
        return "policy" if self.agent == "auto" and self.is_train_policy else self.agent

    @property
    def scenarios(self) -> list[Scenario]:
        """The scenarios to evaluate, without duplicates."""
        # A multi-agent game's scenarios differ only in the opponent.
        if self.opponent and self.entry.is_multi_agent:
            return [Scenario("against_opponent")]
        return [
            self.entry.get_scenario(name) for name in dict.fromkeys(self._list_scenario_names())
        ]

    def _list_scenario_names(self) -> list[str]:
        requested, valid_names = (
            self.test_suite.scenarios,
            [scenario.name for scenario in self.entry.scenarios],
        )
        names = [requested] if isinstance(requested, str) else requested
        return valid_names if names == ["all"] else names or valid_names[:1]

    @property
    def game_blocks(self) -> dict[str, Settings]:
        """The selected game's settings blocks, by section name."""
        return {name: self.get_value(f"{name}.{self.entry.key}") for name in self.entry.sections}

    def override_for_collection(self) -> Config:
        """Return a copy with `iterative_trainer.collector_settings`, and without a task."""
        overrides = self.iterative_trainer.collector_settings
        return self.override_agent(overrides | NO_TASK, "iterative_trainer.collector_settings")

    def override_agent(self, overrides: Mapping[str, Any], source_key: str) -> Config:
        """Apply `overrides`, whose keys must be under `AGENT_BLOCKS`. Errors name `source_key`."""
        config = self.apply_overrides(overrides)
        for key in NO_TASK.keys() & overrides.keys():
            if overrides[key] != NO_TASK[key]:
                raise InputError(f"{source_key} cannot set {key}.")
        if invalid_keys := [key for key in overrides if key.partition(".")[0] not in AGENT_BLOCKS]:
            raise InputError(
                f"{source_key} takes keys under {', '.join(AGENT_BLOCKS)}, not {invalid_keys[0]}."
            )
        return config

    def apply_overrides(self, overrides: Mapping[str, Any]) -> Config:
        """Return a validated copy with `overrides`, given by dotted key, applied."""
        return validate_settings(
            build_config_type(), merge_dicts(self.model_dump(), unflatten_keys(overrides))
        )

    def replace_values(self, values: Mapping[str, Any]) -> Config:
        """Like `apply_overrides`, except that a dict replaces the current one, without merging."""
        cleared_values = merge_dicts(self.model_dump(), unflatten_keys(dict.fromkeys(values)))
        return validate_settings(
            build_config_type(), merge_dicts(cleared_values, unflatten_keys(values))
        )

    def to_json(self) -> dict[str, Any]:
        """Return the content of a config file that reproduces this config, without credentials."""
        arguments = redact_credentials(self.game_arguments)
        return CONFIG_FORMAT.add_version(self.model_dump() | {"game_arguments": arguments})


def build_config_type() -> type[Config]:
    """Return `Config` with the block of every registered game, planner and policy kind."""
    sections: dict[str, Any] = {"planning": build_planning_type(), "policy": build_policy_type()}
    for entry in get_game_entries().values():
        for name, block in entry.sections.items():
            base: Any = sections.get(name, Config.model_fields[name].annotation)
            sections[name] = add_blocks(base, {entry.key: block})
    return add_blocks(Config, sections)
