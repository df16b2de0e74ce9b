"""The declaration of a stage. Stage modules do not import torch, so validation is fast."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from epls.experiments.config import Config
from epls.experiments.durations import Workload
from epls.experiments.experiment import MODEL_FILE, POLICY_FILE, Experiment
from epls.utility.parallel.workers import Workers
from epls.utility.runtime.progress import Phase


class Artifact(Enum):
    """A stored input or output of a stage."""

    EPISODES = auto()
    VAE = auto()
    WORLD_MODEL = auto()
    POLICY = auto()


@dataclass(frozen=True)
class Stage:
    """A pipeline step, with the inputs and outputs by which it is scheduled and validated."""

    name: str
    """The stage's key in the pipeline's results."""
    flag: str
    """The dotted config key that enables the stage."""
    function: str | Callable[[Config, Experiment, Workers], dict[str, Any]]
    """Runs the stage and returns its results. A `module:name` string is imported only then."""
    inputs: Callable[[Config], Collection[Artifact]] = lambda config: ()
    outputs: Collection[Artifact] = ()
    validate_config: Callable[[Config], None] = lambda config: None
    """Raises `InputError` for invalid settings. The scheduler checks for missing inputs."""
    replaces: str | None = None
    """The name of a stage that does not run when this one does."""
    is_iterating: bool = False
    """Whether the stage writes `iterative_<name>`, which later stages then use."""
    is_default: bool = False
    """It is enabled by default, so training or manual play skips it if there is no agent."""
    needs_environment: bool = True
    estimate_seconds: Callable[[Workload], float] = lambda workload: 5
    """The nominal duration of the stage, or of one of its iterations."""
    is_open_ended: Callable[[Config], bool] = lambda config: False
    """Whether it may last far longer than that."""

    def list_phases(self, workload: Workload) -> list[Phase]:
        config, seconds = workload.config, self.estimate_seconds(workload)
        count = config.iterative_trainer.min_iterations if self.is_iterating else 1
        return [Phase(self.name, seconds, self.is_open_ended(config)) for _ in range(count)]

    def select_experiment(self, config: Config) -> Experiment:
        """Return the experiment that the stage trains, or the one that holds the agent it uses."""
        if self.outputs:
            return (
                config.policy_experiment if Artifact.POLICY in self.outputs else config.experiment
            )
        if Artifact.WORLD_MODEL in self.inputs(config):
            return config.experiment.select_model(config.iteration)
        return config.select_agent_experiment()


def get_agent_inputs(config: Config) -> list[Artifact]:
    """Return the artifact that the selected agent needs: the policy or the world model."""
    experiment = config.experiment
    has_model = config.is_train_mdrnn or experiment.find_file(MODEL_FILE)
    is_only_policy = (
        config.chosen_agent == "auto" and not has_model and experiment.find_file(POLICY_FILE)
    )
    return [
        Artifact.POLICY
        if config.chosen_agent == "policy" or is_only_policy
        else Artifact.WORLD_MODEL
    ]
