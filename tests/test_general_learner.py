"""The default learner, at reduced sizes, on games that each need one of its abilities."""

import numpy as np
import pytest
from conftest import get_returns

SETTINGS = {
    "is_generate_data": True,
    "is_train_vae": True,
    "is_train_mdrnn": True,
    "is_iterative_train_mdrnn": True,
    "data_generator": {"decisions": 1500, "fixed_cores": 1},
    "mdrnn": {"head_units": 32, "actor_critic_units": 32},
    "mdrnn_trainer": {"batch_size": 64, "max_epochs": 20, "learning_rate": 0.02},
    "iterative_trainer": {"num_iterations": 1, "decisions": 600, "rounds": 3, "test_trials": 0},
    "iterative_trainer.fixed_cpu_cores": 1,
    "test_suite.scenarios": [],
    "test_suite.episodes_per_batch": 32,
}


@pytest.mark.usefixtures("no_reports")
@pytest.mark.parametrize(
    ("name", "trial_count", "min_return"),
    [("Recall", 32, 0.95), ("Gamble", 800, 1.35), ("Chain", 8, 1), ("Cliff", 16, 20)],
    ids=["memory", "stochastic_dynamics", "sparse_reward", "termination"],
)
def test_planner_and_policy_reach_optimal_return(command, name, trial_count, min_return):
    game_settings = {"game": f"learning_games:{name}-v0", "test_suite.trials": trial_count}
    result = command(SETTINGS | game_settings)
    assert np.mean(get_returns(result)) >= min_return
    assert result["planning_tests"]["random_start"]["proposal_alone"]["mean"] >= min_return


@pytest.mark.usefixtures("no_reports")
def test_reward_makes_the_encoder_keep_what_reconstruction_ignores(command):
    settings = {
        "game": "learning_games:Distraction-v0",
        "latent_size": 2,
        "vae.channels": [8, 4, 16],
        "vae_trainer.max_epochs": 2,
        "mdrnn": {"head_units": 16, "actor_critic_units": 16, "context_frames": 1, "discount": 0.5},
        "data_generator": {"decisions": 600, "fixed_cores": 1},
        "iterative_trainer.encoder": {"batch_size": 24, "update_share": 1, "task_weight": 20_000},
        "test_suite.trials": 8,
    }
    assert (
        np.mean(get_returns(command(SETTINGS | settings | {"iterative_trainer.vae_epochs": 0})))
        < 14
    )
    assert np.mean(get_returns(command(SETTINGS | settings))) > 18
