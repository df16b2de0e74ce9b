"""The stage that tests the model's predictions on the game's scripted episodes."""

from epls.stages.stage import Artifact, Stage

STAGE = Stage(
    "model_tests",
    flag="test_suite.is_run_model_tests",
    function="epls.experiments.studies.model_tests:run_model_tests",
    inputs=lambda config: [Artifact.WORLD_MODEL],
)
