"""Every stage that plays episodes plays them against the configured opponent."""

import pytest
from conftest import NO_TRAINING

from epls.environment.episode_runner import EpisodeRunner
from epls.environment.games.car_racing.race import Race

STAGES = {
    "generate_data": {"is_generate_data": True, "data_generator.rollouts": 1},
    "iterate": {"is_iterative_train_mdrnn": True, "test_suite.is_retest_iterations": True},
    "tune": {
        "is_ntbea_param_tune": True,
        "ntbea_tuning": {"iterations": 1, "trials": 1, "final_trials": 1},
    },
    "compare_planners": {
        "is_compare_planners": True,
        "planner_comparison": {"planners": ["RMHC"], "budgets": [50]},
    },
}


@pytest.mark.parametrize("stage", STAGES)
def test_stage_uses_configured_opponent(command, trained_directory, monkeypatch, stage):
    env_types, original_init = set(), EpisodeRunner.__init__

    def record_env_type(runner, *args, **kwargs):
        original_init(runner, *args, **kwargs)
        env_types.add(type(runner.env.unwrapped))

    monkeypatch.setattr(EpisodeRunner, "__init__", record_env_type)
    settings = (
        NO_TRAINING | STAGES[stage] | {"opponent": "Attention_CarRacing", "test_suite.trials": 1}
    )
    assert stage in command.run_smoke(settings)
    assert env_types == {Race}
