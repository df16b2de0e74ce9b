"""Builds the rollout runners and the benchmark that a config describes."""

from epls.environment.episode_runner import RolloutSettings
from epls.environment.rollout_runner import RolloutRunner
from epls.environment.scenario import Scenario
from epls.experiments.config import Config
from epls.experiments.resources import COLLECTION_BATCH_SIZE
from epls.tests_custom.benchmark import Benchmark
from epls.utility.parallel.workers import Workers


def build_collection_runner(workers: Workers, cores: int | None) -> RolloutRunner:
    return RolloutRunner(workers, cores, COLLECTION_BATCH_SIZE)


def build_test_runner(config: Config, workers: Workers) -> RolloutRunner:
    return RolloutRunner(
        workers, config.test_suite.fixed_cores, config.test_suite.episodes_per_batch
    )


def build_benchmark(config: Config, workers: Workers, scenario: Scenario) -> Benchmark:
    suite_settings = config.test_suite
    seeds = range(suite_settings.first_seed, suite_settings.first_seed + suite_settings.trials)
    return Benchmark(
        build_test_runner(config, workers),
        RolloutSettings(scenario, suite_settings.is_stock_environment),
        seeds,
    )
