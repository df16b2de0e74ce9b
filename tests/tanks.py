"""Settings that train a small model of the water tanks in seconds, from random episodes."""

GAME = "epls/WaterTanks-v0"
SETTINGS = {
    "game": GAME,
    "experiment_name": "Tanks",
    "is_generate_data": True,
    "is_train_vae": True,
    "is_train_mdrnn": True,
    "real_environment.info_keys": ["cost", "outflow"],
    "data_generator.rollouts": 24,
    "data_generator.fixed_cores": 1,
    "mdrnn.context_frames": 2,
    "mdrnn.head_units": 48,
    "mdrnn.actor_critic_units": 48,
    "mdrnn_trainer.max_epochs": 24,
    "mdrnn_trainer.train_test_files_ratio": 0.8,
    "test_suite.is_run_planning_tests": False,
}
QUICK_REFIT = {"planning.refit_rounds": 2, "planning.tail_length": 1}
NO_CRITICS = {"planning.is_terminal_value": False, "planning.proposals": 0}
