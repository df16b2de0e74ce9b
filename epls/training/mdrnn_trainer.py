"""Trains the MDRNN on a replay buffer of encoded episodes, which can grow between epochs."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain

import numpy as np

from epls.environment.components import GameComponents, Symmetry
from epls.mdrnn.loss import MdrnnTask
from epls.mdrnn.network import MDRNN
from epls.mdrnn.sequences import LatentEpisode, SequenceTable
from epls.mdrnn.settings import MdrnnTrainerSettings
from epls.training.data_check import warn_if_unrewarded
from epls.training.joint_task import JointTask
from epls.training.learning_check import check_learning
from epls.training.loop import TrainingRun, train_network
from epls.training.observation_table import ObservationTable
from epls.training.settings import EncoderSettings
from epls.training.vae_trainer import create_vae_task
from epls.utility.nn.devices import use_mixed_precision
from epls.utility.spaces.observations import Observation, concatenate_observations
from epls.utility.storage.datasets import Dataset
from epls.utility.storage.episodes import Episode, StoredEpisode, stream_episodes
from epls.vae.network import ObservationVAE, encode_observations
from epls.vae.settings import VaeTrainerSettings
from epls.world_model.samples import ModelSamples

logger = logging.getLogger(__name__)

_MAX_REWARD_DRIFT = 4


class MdrnnTrainer:
    """Trains `mdrnn` in place. `vae` encodes each episode as it is added."""

    def __init__(
        self,
        mdrnn: MDRNN,
        vae: ObservationVAE,
        game: GameComponents,
        dataset: Dataset,
        settings: MdrnnTrainerSettings,
        run: TrainingRun,
        batches_per_epoch: int | None = None,
    ) -> None:
        """By default, an epoch is one pass over `dataset.training`."""
        self.mdrnn, self.vae, self.game, self.dataset, self.run = mdrnn, vae, game, dataset, run
        self._update_reward_scale()
        training_table, held_out_table = (
            SequenceTable(self._encode_episodes(episodes), run.directory)
            for episodes in (dataset.training, dataset.held_out)
        )
        self.task = MdrnnTask(
            mdrnn,
            training_table,
            held_out_table,
            settings,
            run.device,
            game.labels.planning_cost,
            batches_per_epoch,
        )
        self.joint_task: JointTask | None = None
        self._update_info_scales()

    def enable_vae_training(
        self, vae_settings: VaeTrainerSettings, settings: EncoderSettings
    ) -> None:
        """Let `train` update the VAE too, before the MDRNN in each epoch."""
        tables = [ObservationTable(self.vae.spec, self.run.directory) for _ in range(2)]
        for table, episodes in zip(
            tables, (self.dataset.training, self.dataset.held_out), strict=True
        ):
            table.append_observations(self._stream_observations(episodes))
        vae_task = create_vae_task(self.vae, self.game, self.dataset, vae_settings, self.run.device)
        self.joint_task = JointTask(self.task, vae_task, tables[0], tables[1], settings)

    def train(
        self, collect_episodes: Callable[[int], Sequence[StoredEpisode]] = lambda epoch: ()
    ) -> dict[str, float]:
        """Train for all epochs, and return the held-out metrics.

        Before each epoch, the episodes that `collect_episodes` returns for it join the buffer.
        """
        task, settings = self.joint_task or self.task, self.task.settings
        metrics = train_network(
            task, settings, self.run, lambda epoch: self._add_episodes(collect_episodes(epoch))
        )
        warn_if_unrewarded(self.game, self.dataset.episodes)
        check_learning(task, settings, self.run.device)
        horizons = [name.rpartition("_")[2] for name in metrics if name.startswith("latent_after")]
        error_summaries = (
            f"{metrics[f'latent_after_{horizon}']:.3g} "
            f"({metrics[f'nothing_changes_after_{horizon}']:.3g}) at {horizon}"
            for horizon in horizons
        )
        logger.info(
            "MDRNN, held-out latent error (constant-latent baseline) by horizon: "
            f"{', '.join(error_summaries)}."
        )
        return metrics

    def draw_samples(self) -> ModelSamples:
        """Return the samples that the trained model's file keeps."""
        return ModelSamples.draw(self.mdrnn, self.task.training_table, self.task.held_out_table)

    def _update_info_scales(self) -> None:
        if self.mdrnn.info_keys:
            self.mdrnn.rescale_infos(*self.task.training_table.compute_info_scales())

    def _add_episodes(self, episodes: Sequence[StoredEpisode]) -> None:
        if episodes:
            self.dataset = Dataset([*self.dataset.training, *episodes], self.dataset.held_out)
            self._update_reward_scale()
            self.task.training_table.append_episodes(self._encode_episodes(episodes))
            self._update_info_scales()
            if self.joint_task:
                self.joint_task.training_observations.append_observations(
                    self._stream_observations(episodes)
                )

    def _update_reward_scale(self) -> None:
        """Adopt the data's scale if it is far from the network's, as after a first sparse reward.

        A smaller drift is left alone, so that the loss weights keep their meaning between epochs.
        """
        mdrnn, (baseline, unit) = self.mdrnn, compute_reward_scale(self.game, self.dataset)
        has_drifted = not 1 / _MAX_REWARD_DRIFT <= unit / mdrnn.reward_unit <= _MAX_REWARD_DRIFT
        if has_drifted or (mdrnn.reward_baseline and not baseline):
            mdrnn.rescale_rewards(baseline, unit)

    def _stream_variants(self, episodes: Sequence[StoredEpisode]) -> Iterator[list[Episode]]:
        """Yield each episode, with its mirror image in a symmetric game."""
        symmetry = self.game.symmetry
        for episode in stream_episodes(episodes):
            yield [episode, *([_mirror_episode(symmetry, episode)] if symmetry else [])]

    def _stream_observations(self, episodes: Sequence[StoredEpisode]) -> Iterator[Observation]:
        return (x.observations for x in chain.from_iterable(self._stream_variants(episodes)))

    def _encode_episodes(self, episodes: Sequence[StoredEpisode]) -> Iterator[LatentEpisode]:
        device = self.run.device
        self.vae.to(device)
        for variants in self._stream_variants(episodes):
            observations = concatenate_observations([variant.observations for variant in variants])
            with use_mixed_precision(device):
                all_latents = encode_observations(self.vae, observations, device).cpu().numpy()
            for latents, variant in zip(
                np.split(all_latents, len(variants)), variants, strict=True
            ):
                yield LatentEpisode(
                    latents,
                    variant.actions,
                    variant.rewards,
                    variant.labels,
                    variant.info.is_terminated,
                    True if variant.masks is None else variant.masks,
                    variant.infos if self.mdrnn.info_keys else None,
                )


def compute_reward_scale(game: GameComponents, dataset: Dataset) -> tuple[float, float]:
    """Return the rewards' baseline and unit. A planning cost takes rewards without a baseline."""
    return dataset.compute_reward_scale(allows_baseline=game.labels.planning_cost is None)


def _mirror_episode(symmetry: Symmetry, episode: Episode) -> Episode:
    masks = episode.masks
    return replace(
        episode,
        observations=symmetry.mirror_observations(episode.observations),
        actions=symmetry.mirror_actions(episode.actions),
        labels=symmetry.mirror_labels(episode.labels),
        masks=None if masks is None else symmetry.mirror_actions(masks.astype(np.float32)) != 0,
    )
