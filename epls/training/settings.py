"""The `iterative_trainer.encoder` config block."""

from typing import Annotated

from pydantic import Field

from epls.utility.config.settings import Count, Hashed, NonNegative, Positive, Settings


class EncoderSettings(Settings):
    """The updates of a VAE of images in each round of an iteration, unless `vae_epochs` is set."""

    update_share: Hashed[Positive] = 0.25
    """The number of the VAE's gradient steps per gradient step of the MDRNN. They use the MDRNN's
    optimiser and learning rate."""
    batch_size: Hashed[Count] = 48
    """The number of transitions per gradient step. Each encodes three observations."""
    max_shift: Hashed[Annotated[int, Field(ge=0, le=32)]] = 2
    """The maximum random translation of the encoder's images, in pixels (DrQ; Kostrikov et al.
    2020)."""
    motion_weight: Hashed[NonNegative] = 30.0
    """The maximum extra weight of the squared error of a pixel that differs from the previous or
    the next frame. It grows as fewer pixels differ. Without it, the pixel error of small objects
    may be too low to keep the other loss terms from shrinking the latents to a constant."""
    smoothness_weight: Hashed[NonNegative] = 3.0
    """Weight of the squared second difference of consecutive latents, relative to the squared pixel
    error summed over a frame."""
    task_weight: Hashed[NonNegative] = 400.0
    """Likewise, the weight of the MDRNN's reward loss and of the critics' loss."""
