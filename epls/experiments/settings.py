"""Settings of the stages that span several components: collection, iteration and tuning."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field, JsonValue

from epls.tests_custom.settings import Trials
from epls.training.settings import EncoderSettings
from epls.tuning.settings import BanditSettings
from epls.utility.config.settings import (
    Count,
    DirectoryName,
    Hashed,
    NonNegativeInt,
    Positive,
    Settings,
    Text,
    Unhashed,
    UnitInterval,
)

_NON_EMPTY = Field(min_length=1)
_MAX_ITERATIONS, _PLATEAU_ITERATIONS, _MIN_RELATIVE_GAIN = 20, 3, 0.02


class DataSettings(Settings):
    """Collection of the initial training episodes."""

    rollouts: Hashed[Trials | None] = None
    """The number of episodes to collect. By default, enough to total about `decisions`
    decisions."""
    decisions: Hashed[Count] = 5000
    """The approximate number of decisions (agent steps) to collect, unless `rollouts` is set."""
    sequence_length: Hashed[Count] = 1000
    """The maximum episode length, in decisions."""
    data_output_dir: Unhashed[Text | None] = None
    """The output directory for the episodes. Defaults to `data_dir`, or else the experiment's
    `data` directory."""
    data_prefix: Unhashed[DirectoryName | None] = None
    """The prefix of each episode's file name. Defaults to `random` or `expert`."""
    fixed_cores: Unhashed[Count | None] = None
    """The number of worker processes. Defaults to one per CPU core."""


class ReplayBufferSettings(Settings):
    """The replay buffer of iterative training."""

    is_replay_buffer: Hashed[bool] = True
    """Train on the initial episodes and those of all iterations. If false, train only on the latest
    iteration's episodes."""
    max_buffer_size: Hashed[Annotated[int, Field(ge=2)]] = 50_000
    """The maximum number of planner episodes to keep. The oldest are deleted first."""


class IterativeSettings(Settings):
    """Iterative training of the world model on episodes that the planner collects."""

    num_iterations: Hashed[Count | None] = None
    """The number of iterations of collection, retraining and validation. By default at least 4,
    continuing up to 20 while one of the last three validation means exceeds all earlier ones by
    more than its standard error, and by more than 2% of their range. That default stops sooner if
    two consecutive validations have equal returns, and every trial succeeds."""
    num_rollouts: Hashed[Annotated[int, Field(ge=2, le=1_000_000)] | None] = None
    """The number of episodes that the planner collects per iteration. By default, enough to total
    about `decisions` decisions."""
    decisions: Hashed[Count] = 10_000
    """The approximate number of decisions to collect per iteration, unless `num_rollouts` is
    set."""
    sequence_length: Hashed[Count] = 1000
    """The maximum episode length, in decisions."""
    rounds: Hashed[Count] = 10
    """The number of rounds into which an iteration divides its collection. The MDRNN trains between
    them, and each round collects with the latest weights."""
    burst_probability: Hashed[UnitInterval] = 0.0
    """The probability, per decision in which the latent has stayed nearly constant, that collection
    starts a burst of up to 20 random actions. There are none once an episode has terminated, since
    a burst could then end its episode."""
    updates_per_decision: Hashed[Positive] = 0.3
    """The number of MDRNN gradient steps per collected decision, unless `max_epochs` is set."""
    max_epochs: Hashed[Count | None] = None
    """The number of MDRNN epochs per iteration, instead of `updates_per_decision`. An epoch is a
    pass over the episodes that the replay buffer holds at the first one."""
    vae_epochs: Hashed[NonNegativeInt | None] = None
    """The number of VAE epochs, on reconstruction alone, at the start of each iteration. 0 freezes
    the VAE, as `forced_vae` does. By default 3, except that a VAE of images trains in every round
    instead, as `encoder` describes."""
    learning_rate_share: Hashed[Positive] = 0.5
    """The factor applied to `vae_trainer.learning_rate` and `mdrnn_trainer.learning_rate` during
    iterations."""
    collector_settings: Hashed[dict[str, JsonValue]] = {}
    """Planner settings, by dotted key, to override during collection, for example to use a smaller
    search budget."""
    iterative_data_dir: Unhashed[Text | None] = None
    """The replay buffer's directory. Defaults to `iterative_data` in the iterative experiment's
    directory."""
    test_scenario: Hashed[Text | None] = None
    """The scenario evaluated on validation seeds after each iteration. Defaults to the game's first
    scenario."""
    test_trials: Hashed[Annotated[int, Field(ge=0, le=1_000_000)]] = 16
    """The number of validation episodes per iteration. With 0, the last iteration's model is kept,
    and the curve shows the returns of collection."""
    fixed_cpu_cores: Unhashed[Count | None] = None
    """The number of worker processes for collection. Defaults to one per CPU core."""
    max_test_threads: Unhashed[Count | None] = None
    """The maximum number of worker processes for validation."""
    encoder: EncoderSettings = EncoderSettings()
    replay_buffer: ReplayBufferSettings = ReplayBufferSettings()

    @property
    def min_iterations(self) -> int:
        return self.num_iterations or 4

    def should_stop(self, rows: Sequence[Mapping[str, Any]]) -> bool:
        """Return whether to stop, given the initial model's and each iteration's validation row."""
        is_solved = len(rows) > 1 and rows[-1].get("is_solved") and not self.num_iterations
        if is_solved and rows[-1]["returns"] == rows[-2]["returns"]:
            return True  # an idle policy ties too, so a tie alone does not suffice
        if len(rows) <= self.min_iterations:
            return False
        if self.num_iterations or len(rows) > _MAX_ITERATIONS:
            return True
        means = [row["mean"] for row in rows[:-_PLATEAU_ITERATIONS]]
        min_gain = _MIN_RELATIVE_GAIN * (max(means) - min(means))
        return not any(
            row["mean"] - max(means) > max((row["std"] or 0) / len(row["returns"]) ** 0.5, min_gain)
            for row in rows[-_PLATEAU_ITERATIONS:]
        )


class NtbeaSettings(BanditSettings):
    """Tuning of the planner's hyperparameters with NTBEA."""

    session_name: Unhashed[DirectoryName] = "ntbea"
    """The name of the session's directory, after its number."""
    is_reload_session: Unhashed[bool] = False
    """Also reuse the evaluations of a finished session. An unfinished session always resumes."""
    trials: Hashed[Trials] = 4
    """The number of episodes per candidate evaluation. Each evaluation uses new tuning seeds."""
    final_trials: Hashed[Trials] = 32
    """The number of episodes in the final evaluation of the best and the initial config, on seeds
    that the search did not use."""
    search_space: Hashed[dict[str, Annotated[list[Any], _NON_EMPTY]]] = {}
    """The candidate values of each dotted config key. Each searching planner has a default."""
