"""The stage that evaluates the backup of every training iteration."""

from epls.experiments.resources import check_agent_memory
from epls.stages.stage import Artifact, Stage

STAGE = Stage(
    "retest",
    flag="test_suite.is_retest_iterations",
    function="epls.experiments.studies.retest:retest_iterations",
    inputs=lambda config: [Artifact.WORLD_MODEL],
    validate_config=check_agent_memory,
    is_open_ended=lambda config: True,
)
