"""The stage that converts `dataset` into the initial training episodes."""

from epls.experiments.config import Config
from epls.experiments.datasets.sources import open_dataset
from epls.experiments.game_factory import assemble_game
from epls.stages.stage import Artifact, Stage
from epls.utility.runtime.errors import InputError


def validate_config(config: Config) -> None:
    if config.data_dir or config.data_generator.data_output_dir:
        raise InputError("dataset and data_dir both name the training episodes. Set only one.")
    if (count := open_dataset(config.dataset or "").episode_count) < 2:
        raise InputError(
            f"Training needs at least 2 episodes, one of them held out, but dataset has {count}."
        )
    if config.vae.is_labelled and assemble_game(config, config.action_repeat).labels.names:
        raise InputError("A dataset has no simulator labels. Set vae.is_labelled to false.")


STAGE = Stage(
    "import_data",
    flag="is_importing_data",
    function="epls.experiments.datasets.importing:import_episodes",
    outputs=[Artifact.EPISODES],
    validate_config=validate_config,
    needs_environment=False,
)
