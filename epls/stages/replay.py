"""The stage that verifies a stored session, then records and displays one of its trials."""

from epls.experiments.config import Config
from epls.experiments.resources import check_worker_memory
from epls.stages.stage import Stage


def validate_config(config: Config) -> None:
    check_worker_memory(config, config.test_suite.fixed_cores, "test_suite.fixed_cores")


STAGE = Stage(
    "replay",
    flag="test_suite.is_reload_planning_session",
    function="epls.experiments.studies.replay:replay_session",
    validate_config=validate_config,
    replaces="planning_tests",  # which is enabled by default
)
