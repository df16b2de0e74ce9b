import numpy as np
import pytest
import torch

import epls
from epls.environment.episode_runner import EpisodeRunner, RolloutSettings
from epls.environment.scenario import Scenario
from epls.experiments.config_loading import build_config
from epls.experiments.factories import build_game
from epls.vae.augmentation import augment_frames

CAR_RACING, TAKE_COVER = "CarRacing-v3", "VizdoomTakeCover-v1"
MODIFICATIONS = [(CAR_RACING, m) for m in ("color", "bar", "blob")] + [
    (TAKE_COVER, m) for m in ("wall", "floor", "text")
]


def run_fixed_actions(name, modification, is_stock=True, seed=5):
    game = build_game(
        build_config({"game": name, "game_arguments": {"modification": modification}}),
        4,
        "screen",
    )
    with EpisodeRunner(game, seed, RolloutSettings(Scenario("any"), is_stock)) as episode_runner:
        for _ in range(14):
            episode_runner.step(
                np.array([0.5 * (name == TAKE_COVER), 0.5, -1])[: game.action_space.size]
            )
        return episode_runner.observation["image"].astype(int), episode_runner.rewards


@pytest.mark.parametrize(("name", "modification"), MODIFICATIONS)
def test_modification_changes_only_pixels_and_is_deterministic_per_seed(name, modification):
    (original, rewards), (modified, modified_rewards) = (
        run_fixed_actions(name, None),
        run_fixed_actions(name, modification),
    )
    assert rewards == pytest.approx(modified_rewards)
    assert (abs(original - modified).max(axis=2) > 5).mean() > 0.015
    assert np.array_equal(modified, run_fixed_actions(name, modification)[0])
    assert abs(modified - run_fixed_actions(name, modification, is_stock=False)[0]).mean() < 1


def test_bar_and_blob_positions_match_paper():
    bars, blob = run_fixed_actions(CAR_RACING, "bar")[0], run_fixed_actions(CAR_RACING, "blob")[0]
    assert not bars[:, :7].any() and not bars[:, -7:].any() and bars[:80, 8:-8].any(axis=2).all()
    rows, columns = np.nonzero((blob == (204, 0, 0)).all(axis=2))
    assert (rows.min(), rows.max(), columns.min(), columns.max()) == (45, 59, 73, 84)


def test_color_shifts_differ_per_episode_within_published_range():
    env, shifts = epls.make_env(CAR_RACING, modification="color"), []
    for seed in range(6):
        env.reset(seed=seed)
        shifts.append([env.unwrapped.road_color - 102, env.unwrapped.bg_color - (102, 204, 102)])
    assert np.ptp(shifts, axis=2) == pytest.approx(0, abs=1e-9)
    assert 20 < np.abs(shifts).max() <= 51 and len(np.unique(np.round(shifts, 6))) == 12


def test_augmentation_is_spatially_uniform():
    """Augmentation must not favor the image regions that the visual modifications change."""
    frames, rng = torch.full((64, 64, 64, 3), 120, dtype=torch.uint8), np.random.default_rng(0)
    changes = torch.cat([augment_frames(frames, rng) for _ in range(30)]).float().sub(120).abs()
    mean_pixel_changes = changes.mean(dim=(0, 3))
    assert (
        mean_pixel_changes.min() > 20 and mean_pixel_changes.max() < 1.3 * mean_pixel_changes.min()
    )


def test_robust_model_succeeds_with_bar_modification(command):
    settings = {"experiment_name": "World_Model_Robust", "game_arguments": {"modification": "bar"}}
    (result,) = command(settings)["planning_tests"].values()
    assert result["success_rate"] == 1
