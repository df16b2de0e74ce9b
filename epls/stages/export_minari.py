"""The stage that writes the experiment's training episodes as a Minari dataset."""

from importlib.util import find_spec

from epls.experiments.config import Config
from epls.experiments.datasets.sources import MINARI_HINT
from epls.experiments.paths import get_training_directory
from epls.stages.stage import Stage
from epls.utility.runtime.errors import InputError
from epls.utility.storage.episodes import list_episode_paths


def validate_config(config: Config) -> None:
    if not (find_spec("minari") and (find_spec("h5py") or find_spec("pyarrow"))):
        raise InputError(f"is_export_minari needs Minari, which is not installed. {MINARI_HINT}")
    directory = get_training_directory(config, config.experiment.baseline)
    if not (config.is_generate_data or config.is_importing_data or list_episode_paths(directory)):
        raise InputError(f"is_export_minari finds no episodes in {directory}.")


STAGE = Stage(
    "export_minari",
    flag="is_export_minari",
    function="epls.experiments.datasets.exporting:export_episodes",
    validate_config=validate_config,
    needs_environment=False,
)
