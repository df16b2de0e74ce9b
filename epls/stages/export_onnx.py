"""The stage that exports the encoder, the policy and the planner as ONNX graphs."""

from importlib.util import find_spec

from epls.experiments.config import Config
from epls.planning.registry import PLANNERS
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.errors import InputError


def validate_config(config: Config) -> None:
    if not find_spec("onnxscript"):
        raise InputError('is_export_onnx needs onnxscript. Run: pip install "onnxscript>=0.7.2"')
    name = config.planning.planning_agent
    if not PLANNERS[name].planner_class.is_exportable:
        names = [key for key, entry in PLANNERS.items() if entry.planner_class.is_exportable]
        raise InputError(
            f"{name} is no fixed sequence of array operations, so it cannot be exported. "
            f"Set planning.planning_agent to one of {', '.join(names)}."
        )
    if config.planning.cost_budget is not None:
        raise InputError("is_export_onnx supports planning.constraints, but not cost_budget.")


STAGE = Stage(
    "export_onnx",
    flag="is_export_onnx",
    function="epls.experiments.deployment.export:export_agent",
    inputs=lambda config: [Artifact.WORLD_MODEL],
    validate_config=validate_config,
    needs_environment=False,
)
