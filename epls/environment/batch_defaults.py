"""The defaults of games whose frames are cheap, which were everyone's defaults before 0.4.0.

Each iteration collects one large batch on all cores, and a wide LSTM predicts long plans.
"""

_HORIZON_KEYS = (
    "rolling_horizon.horizon",
    "random_mutation_hill_climb.horizon",
    "cross_entropy_method.horizon",
    "path_integral.horizon",
    "gradient_hill_climb.horizon",
    "monte_carlo_tree_search.rollout_length",
)

BATCH_DEFAULTS = {
    "data_generator.decisions": 20_000,
    "vae_trainer.max_epochs": 6,
    "vae_trainer.kl_weight": 0.2,
    "mdrnn.hidden_units": 256,
    "mdrnn.head_units": 0,
    "mdrnn.context_frames": 4,
    "mdrnn_trainer.sequence_length": 8,
    "mdrnn_trainer.imagined_steps": 8,
    "mdrnn_trainer.trace_decay": 0.95,
    "iterative_trainer.decisions": 25_000,
    "iterative_trainer.rounds": 1,
    "iterative_trainer.max_epochs": 8,
    "iterative_trainer.vae_epochs": 1,
} | {f"planning.{key}": 8 for key in _HORIZON_KEYS}
