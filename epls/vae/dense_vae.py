"""A VAE of feature vectors that are too long to serve as latents themselves."""

from torch import Tensor, nn

from epls.utility.nn.mlp import build_mlp


class DenseVAE(nn.Module):
    """An MLP encoder and decoder of features shaped (n, feature_count)."""

    def __init__(self, latent_size: int, hidden_units: int, feature_count: int) -> None:
        super().__init__()
        self.encoder = build_mlp(feature_count, hidden_units, 2 * latent_size)
        self.decoder = build_mlp(latent_size, hidden_units, feature_count)

    def compute_posterior(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Return the posterior's mean and log-variance, each (n, latent)."""
        inputs = features.to(next(self.parameters()).dtype)
        mean, log_variance = self.encoder(inputs).float().chunk(2, dim=1)
        return mean, log_variance - 4  # a small initial variance speeds up the first epoch

    def decode(self, latents: Tensor) -> Tensor:
        return self.decoder(latents.to(next(self.parameters()).dtype)).float()
