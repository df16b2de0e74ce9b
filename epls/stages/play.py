"""The stage that plays the real game or the dream, in a window or to a video file."""

from epls.experiments.config import Config
from epls.experiments.resources import check_agent_memory
from epls.policies.registry import POLICY_KINDS
from epls.stages.stage import Stage, get_agent_inputs
from epls.utility.runtime.errors import InputError


def validate_config(config: Config) -> None:
    from epls.play.display import should_open_window  # pygame is slow to import

    if not (config.has_environment or config.is_dream_play):
        raise InputError(f'game is "{config.game}", so only is_dream_play can be played.')
    is_new_policy = config.is_train_policy and config.chosen_agent == "policy"
    if (
        config.is_dream_play
        and is_new_policy
        and not POLICY_KINDS[config.policy.kind].uses_world_model
    ):
        raise InputError("is_dream_play needs a world model, and this policy will have none.")
    if config.is_manual_control and not should_open_window(config.visualization):
        raise InputError(
            "is_manual_control needs a display, and visualization.is_render set to true. "
            "Without is_manual_control, the agent's play is written as a video."
        )
    check_agent_memory(config)


STAGE = Stage(
    "play",
    flag="is_play",
    function="epls.experiments.studies.play:play_game",
    inputs=lambda config: [] if config.is_manual_game_play else get_agent_inputs(config),
    validate_config=validate_config,
    needs_environment=False,
    is_open_ended=lambda config: True,
)
