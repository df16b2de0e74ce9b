"""Benchmarks EPLS against baselines, in one run and on one thread. Use an idle machine.

python -m scripts.benchmark [simulator] [imagination] [live] [evolution] [attention] [tabletop]
"""

import argparse
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium
import numpy as np
import torch

import epls
from epls.environment.episode_runner import RolloutSettings
from epls.environment.registry import get_game_entries
from epls.environment.rollout_runner import RolloutRunner
from epls.experiments.artifacts import load_model
from epls.experiments.config_loading import load_config
from epls.experiments.experiment import POLICY_FILE, PRETRAINED_DIRECTORY
from epls.experiments.factories import build_agent, build_game, build_planning_agent, build_policy
from epls.planning.plan_evaluator import PlanEvaluator
from epls.planning.registry import PLANNERS
from epls.planning.rhea import RheaSettings
from epls.policies.attention.agent import AttentionPolicy
from epls.policies.evolution.evaluator import GameEvaluator
from epls.policies.mlp.agent import MlpPolicy
from epls.policies.mlp.task import MlpTask
from epls.policies.stored import StoredPolicy
from epls.tuning.strategies.registry import build_strategy
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.parallel.workers import Workers
from epls.world_model.inference import History
from epls.world_model.model import WorldModel, create_mdrnn, create_vae
from scripts.decision_latency import measure_decision_latencies
from scripts.reference_planning import ReferenceModel
from scripts.reference_swing_up import simulate_episode

CONFIG = load_config().apply_overrides({"device": "cpu"})
PAPER_NETWORK = {"latent_size": 64, "mdrnn.hidden_units": 512, "mdrnn.num_gaussians": 5}
ROUND_COUNT, ROUND_SECONDS = 7, 0.3


def compare_throughput(title: str, unit: str, runners: Mapping[str, Callable[[], int]]) -> None:
    """Print each runner's median throughput over interleaved rounds, after one warm-up call.

    A runner returns the number of work units that it completed. The first runner is EPLS.
    """
    rates: dict[str, list[float]] = {name: [] for name in runners}
    for runner in runners.values():
        runner()
    for _ in range(ROUND_COUNT):
        for name, runner in runners.items():
            start_time, work_count = time.perf_counter(), 0
            while (elapsed := time.perf_counter() - start_time) < ROUND_SECONDS:
                work_count += runner()
            rates[name].append(work_count / elapsed)
    medians = {name: statistics.median(values) for name, values in rates.items()}
    print(f"\n| {title} | {unit} | EPLS is faster by |\n|---|---|---|")
    for name, rate in medians.items():
        print(f"| {name} | {rate:,.0f} | {next(iter(medians.values())) / rate:.1f} x |")


def benchmark_simulator() -> None:
    """Time CarRacing simulators. Each call plays an episode on a new track, including the reset."""
    import envpool

    game = build_game(CONFIG, action_repeat=1)
    commands = np.array(
        [game.action_adapter.to_command(np.array([np.sin(t / 9) / 9, 0.03])) for t in range(1000)]
    )
    pool = envpool.make(game.id, env_type="gymnasium", num_envs=1, num_threads=1)

    def run_episode(env: Any, commands: np.ndarray) -> int:
        env.reset()
        for frame_count, command in enumerate(commands, start=1):
            _, _, is_terminated, is_truncated, _ = env.step(command)
            if is_terminated or is_truncated:
                return frame_count
        return len(commands)

    runners = {
        "EPLS": partial(run_episode, game.env_factory.make_simulator(), commands),
        "envpool": partial(run_episode, pool, commands[:, None]),
        "Gymnasium": partial(run_episode, game.env_factory.make_stock(), commands[:200]),
    }
    compare_throughput("Simulator, every frame drawn", "Frames a second", runners)


def benchmark_imagination() -> None:
    """Time imagined rollouts, at the paper's network size and with the pretrained model."""
    pretrained = load_model(CONFIG.experiment.find_model_path(), CONFIG)
    paper_config = CONFIG.apply_overrides(PAPER_NETWORK)
    vae = create_vae(paper_config.latent_size, paper_config.vae, pretrained.vae.label_count, seed=0)
    mdrnn = create_mdrnn(
        vae, build_game(CONFIG, 1).action_space, (0, 1), paper_config.mdrnn, seed=0
    )
    search = CONFIG.planning.get_block(RheaSettings)
    search_shape = search.population_size, search.horizon
    _compare_models(
        "The paper's network, 256 plans", WorldModel(vae, mdrnn, pretrained.metadata), 1, 256, 20
    )
    _compare_models("The shipped network, one live game", pretrained, 1, *search_shape)
    _compare_models("The shipped network, 32 episodes", pretrained, 32, *search_shape)


@torch.inference_mode()
def _compare_models(
    title: str, model: WorldModel, episode_count: int, candidate_count: int, horizon: int
) -> None:
    agent, reference_model = build_planning_agent(CONFIG, model), ReferenceModel(model.mdrnn.sizes)
    batched_rng = BatchedRng([create_rng(episode) for episode in range(episode_count)])
    plans = agent.game.action_space.sample(batched_rng, candidate_count, horizon)
    latents = torch.from_numpy(batched_rng.normal(model.vae.latent_size))
    start_state = agent.model.observe([History() for _ in plans], latents, plans[:, 0, 0])

    def run_plan_evaluator() -> int:
        evaluator = PlanEvaluator(
            agent.model,
            start_state,
            agent.objective,
            agent.max_proposals,
            batched_rng,
            None,
            agent.planner.space,
        )
        return evaluator.returns(plans).size * horizon

    def run_batched_reference() -> int:
        return len(reference_model.score_batch(latents, torch.from_numpy(plans))) * horizon

    def run_sequential_reference() -> int:
        reference_model.score_one(latents[0], torch.from_numpy(plans[0, 0]))
        return horizon

    runners = {
        "EPLS": run_plan_evaluator,
        "Batched float32 PyTorch": run_batched_reference,
        "One plan at a time": run_sequential_reference,
    }
    compare_throughput(title, "Imagined steps a second", runners)


def benchmark_decision_latency() -> None:
    """Time `act` on decision frames, for each planner, over two episodes of the stock game."""
    print("\n| A live decision, through `epls.load_agent` | Median ms | 99th percentile |")
    print("|---|---|---|")
    for planner in (name for name, entry in PLANNERS.items() if entry.settings_class):
        agent = epls.load_agent(overrides={"planning.planning_agent": planner, "device": "cpu"})
        ((median, percentile),) = measure_decision_latencies([agent])
        print(f"| {planner} | {median:.1f} | {percentile:.1f} |")


def benchmark_evolution() -> None:
    """Time swing-up episodes with the pretrained weights, against a NumPy reference loop.

    EPLS runs full generations of the preset, including the CMA-ES update.
    """
    config = load_config(preset="swingup")
    stored = StoredPolicy.load(
        PRETRAINED_DIRECTORY / str(config.entry.pretrained_model) / POLICY_FILE
    )
    settings, policy = config.policy, build_agent(config, stored)
    assert isinstance(policy, MlpPolicy)
    runner = RolloutRunner(Workers(), 1, settings.episodes_per_batch)
    task = MlpTask(policy, config.scenarios[0], settings, runner, seed=0)
    # A small sigma keeps candidates near the pretrained weights, so no episode ends early.
    strategy_settings = settings.strategy.model_copy(update={"sigma": 1e-3})
    strategy = build_strategy(stored.weights, strategy_settings, seed=0)

    def run_generation() -> int:
        returns, _ = task.evaluate_generation(strategy.generation, strategy.ask(), max_frames=1000)
        strategy.tell(returns.mean(axis=1))
        return returns.size

    def run_reference_episode() -> int:
        return bool(simulate_episode(stored.weights, seed=0))

    compare_throughput(
        "Swing-up",
        "Episodes a second",
        {"EPLS": run_generation, "A NumPy loop, step by step": run_reference_episode},
    )


def benchmark_attention() -> None:
    """Time the pretrained AttentionAgent, batched in EPLS and sequentially on the stock game.

    Both use an action repeat of 1, as published. A third row uses 4, as in training.
    """
    stored = StoredPolicy.load(PRETRAINED_DIRECTORY / "Attention_CarRacing" / POLICY_FILE)
    runners, short_scenario = {}, replace(CONFIG.scenarios[0], max_frames=200)
    variants = {"EPLS": (1, 16, False), "One at a time, on the stock game": (1, 1, True)}
    for name, (action_repeat, population_size, is_stock) in (
        variants | {"EPLS, as it trains": (4, 16, False)}
    ).items():
        policy = build_policy(CONFIG, stored.kind, stored.basis, action_repeat)
        assert isinstance(policy, AttentionPolicy)
        evaluator, weights = (
            GameEvaluator(policy, RolloutSettings(short_scenario, is_stock)),
            np.tile(stored.weights, (population_size, 1)),
        )
        runners[name] = partial(
            lambda *args: int(args[0](args[1], [0]).frames.sum()), evaluator, weights
        )
    compare_throughput("AttentionAgent", "Frames a second", runners)


def benchmark_multi_agent_games() -> None:
    """Time random actions through `make_vec` and `make`, including observations and resets."""

    def create_step_runner(env: Any, env_count: int) -> Callable[[], int]:
        env.reset(seed=0)
        actions = [env.action_space.sample() for _ in range(240)]

        def run_steps() -> int:
            for action in actions:
                _, _, is_terminated, is_truncated, _ = env.step(action)
                if env_count == 1 and (is_terminated or is_truncated):
                    env.reset()
            return env_count * len(actions)

        return run_steps

    for game in (entry.id for entry in get_game_entries().values() if entry.is_multi_agent):
        batched_runner, single_runner = (
            create_step_runner(gymnasium.make_vec(game, 1024), 1024),
            create_step_runner(gymnasium.make(game), 1),
        )
        compare_throughput(
            game, "Steps a second", {"EPLS": batched_runner, "One game": single_runner}
        )


def main() -> None:
    parts = {
        "simulator": benchmark_simulator,
        "imagination": benchmark_imagination,
        "live": benchmark_decision_latency,
        "evolution": benchmark_evolution,
        "attention": benchmark_attention,
        "tabletop": benchmark_multi_agent_games,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; default: all")
    selected_parts = parser.parse_args().parts or list(parts)
    if unknown_parts := set(selected_parts) - set(parts):
        parser.error(f"no such part: {', '.join(unknown_parts)}")
    torch.set_num_threads(1)
    for name in selected_parts:
        parts[name]()


if __name__ == "__main__":
    main()
