"""Maps vectors and symbols to real features of about unit scale, and back."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from epls.utility.spaces.observations import ArraySpec
from epls.utility.storage.observation_statistics import ArrayStatistics

_LINEAR_RANGE = 4.0  # in standard deviations; larger deviations are compressed logarithmically
_ONE_HOT_SCALE = 2.0  # gives an evenly split binary symbol unit variance
_MIN_RELATIVE_STD = 1e-6  # an element that varies less is constant up to rounding


class FeatureCodec(nn.Module):
    """One part's features: one-hot if `spec.class_count` is set, and standardised otherwise.

    Its buffers and features are always float32, since an offset may be far larger than the scale.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, spec: ArraySpec) -> None:
        super().__init__()
        self.spec, self.element_count = spec, math.prod(spec.shape)
        self.feature_count = self.element_count * max(spec.class_count, 1)
        self.register_buffer("mean", torch.zeros(self.element_count))
        self.register_buffer("std", torch.ones(self.element_count))

    def set_statistics(self, statistics: ArrayStatistics) -> None:
        mean, std = (torch.from_numpy(array).flatten() for array in statistics.compute_moments())
        self.mean[:] = mean
        self.std[:] = torch.where(std > _MIN_RELATIVE_STD * mean.abs().clamp(min=1e-6), std, 1)

    def encode(self, values: Tensor) -> Tensor:
        """Map values (n, *spec.shape) to features (n, feature_count)."""
        values = values.flatten(1)
        if class_count := self.spec.class_count:
            # The last class also stands for any larger symbol, which the first episodes lacked.
            indices = values.long().clamp(max=class_count - 1)
            return _ONE_HOT_SCALE * functional.one_hot(indices, class_count).flatten(1).float()
        return _LINEAR_RANGE * ((values - self.mean) / (_LINEAR_RANGE * self.std)).asinh()

    def decode(self, features: Tensor) -> Tensor:
        """Invert `encode`. A symbol is the class with the largest feature."""
        if self.spec.class_count:
            values = features.unflatten(1, (self.element_count, -1)).argmax(dim=2)
        else:
            deviations = (features / _LINEAR_RANGE).clamp(-20, 20).sinh()
            values = self.mean + _LINEAR_RANGE * self.std * deviations
        return values.unflatten(1, self.spec.shape)
