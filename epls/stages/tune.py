"""The stage that tunes the planner's hyperparameters with NTBEA."""

from epls.experiments.config import Config
from epls.experiments.resources import check_agent_memory, check_search_limits, get_test_batches
from epls.experiments.search_space import SEARCH_SPACE_KEY, SearchSpace
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.errors import InputError
from epls.utility.runtime.step_limits import StepLimit, check_step_count


def validate_config(config: Config) -> None:
    if config.max_environment_steps:
        raise InputError(
            "max_environment_steps does not cover the episodes of is_ntbea_param_tune. "
            "Unset one of them."
        )
    settings, space = config.ntbea_tuning, SearchSpace(config)
    check_agent_memory(config)
    check_step_count("ntbea_tuning.iterations", settings.iterations, StepLimit.ROUNDS)
    # Any point may win, and is then evaluated in the test suite's batches.
    batches = get_test_batches(config)._replace(episode_count=settings.final_trials)
    for extreme_config in space.list_extreme_configs():
        check_search_limits(extreme_config, batches, SEARCH_SPACE_KEY)


STAGE = Stage(
    "tune",
    flag="is_ntbea_param_tune",
    function="epls.experiments.studies.tuning:tune_planner",
    inputs=lambda config: [Artifact.WORLD_MODEL],
    validate_config=validate_config,
    is_open_ended=lambda config: True,
)
