"""The `mdrnn` and `mdrnn_trainer` config blocks."""

from typing import Annotated

from pydantic import Field

from epls.utility.config.settings import (
    Count,
    Hashed,
    NonNegative,
    NonNegativeInt,
    Settings,
    TrainerSettings,
    UnitInterval,
)

VALIDATION_WINDOW_COUNT = 2048
"""The number of held-out windows that each epoch evaluates, as one batch."""


class MdrnnSettings(Settings):
    """The MDRNN's architecture."""

    hidden_units: Hashed[Count | None] = None
    """Number of hidden units in the LSTM. By default 32 if it observes images, and else 16."""
    head_units: Hashed[NonNegativeInt] = 128
    """Units in each of the two hidden layers that map the latent, the action and the LSTM's state
    to the predictions. 0 predicts linearly from the LSTM's state, as in the original EPLS."""
    num_gaussians: Hashed[Count] = 3
    """Number of Gaussian components in the mixture over the next latent."""
    context_frames: Hashed[Count] = 12
    """Number of recent observations from which the recurrent state is rebuilt (burn-in), in
    training and at each decision."""
    actor_critic_units: Hashed[NonNegativeInt] = 128
    """Hidden units per layer of the critics and the proposal policy. 0 disables them."""
    discount: Hashed[Annotated[float, Field(ge=0, lt=1)]] = 0.98
    """Discount factor per decision of the returns that the critics predict."""

    def get_hidden_units(self, has_images: bool = True) -> int:
        return self.hidden_units or (32 if has_images else 16)


class MdrnnTrainerSettings(TrainerSettings):
    """The MDRNN's training schedule and loss weights."""

    max_epochs: Hashed[Count] = 40
    """Number of passes over the training episodes."""
    sequence_length: Hashed[Count] = 3
    """Length of a training sequence, in decisions. A sequence is truncated at its episode's end."""
    imagined_steps: Hashed[Count] = 3
    """Number of open-loop steps on the model's own predictions before a sequence restarts from real
    observations."""
    reward_weight: Hashed[NonNegative] = 1.0
    """Weight of the reward loss, with errors in units of the root-mean-square reward. The latent
    loss has weight 1."""
    terminal_weight: Hashed[NonNegative] = 1.0
    """Weight of the binary cross-entropy loss on episode termination."""
    label_weight: Hashed[NonNegative] = 1.0
    """Weight of the squared error on the game's auxiliary labels, and on the standardised values
    of `real_environment.info_keys`."""
    value_weight: Hashed[NonNegative] = 0.3
    """Weight of the critics' loss, with errors in standard deviations of the returns. Its gradient
    reaches the LSTM only if `mdrnn.head_units` is 0."""
    behavior_weight: Hashed[NonNegative] = 0.0
    """Weight of the terms that keep the proposal policy near the data's actions. With a `dataset`
    and no iterations, the default is 0.05."""
    trace_decay: Hashed[UnitInterval] = 0.5
    """Lambda of the critics' TD(lambda) targets. 0 gives one-step targets, and 1 sums the stored
    rewards over all `imagined_steps`."""
    is_random_sampling: Hashed[bool] = True
    """Sample the start of each sequence uniformly. If false, partition each episode into
    consecutive sequences."""
    train_test_files_ratio: Hashed[Annotated[float, Field(gt=0, lt=1)]] = 0.95
    """Fraction of the episodes on which the VAE and the MDRNN train. The rest are held out."""
