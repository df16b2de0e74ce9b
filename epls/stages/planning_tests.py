"""The stage that evaluates the agent on each selected scenario."""

from epls.experiments.config import Config
from epls.experiments.resources import check_agent_memory
from epls.stages.stage import Artifact, Stage, get_agent_inputs


def validate_config(config: Config) -> None:
    """Check memory, and that the `compare_with` agent exists unless this run trains it."""
    name = config.test_suite.compare_with
    if name and not (config.is_train_mdrnn and name == config.experiment.name):
        config.get_experiment(name).find_agent_path()
    check_agent_memory(config)


STAGE = Stage(
    "planning_tests",
    flag="test_suite.is_run_planning_tests",
    function="epls.experiments.studies.scoring:score_agent",
    inputs=get_agent_inputs,
    validate_config=validate_config,
    is_default=True,
    estimate_seconds=lambda workload: workload.estimate_episodes(
        workload.config.test_suite.trials * len(workload.config.scenarios),
        is_planning=Artifact.WORLD_MODEL in get_agent_inputs(workload.config),
    ),
)
