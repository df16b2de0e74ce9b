"""Adapts a planning agent to a user's objective and constraints, with no environment step."""

import copy
import logging
import time
from dataclasses import replace

import torch
from torch import Tensor

from epls.environment.task_check import check_task
from epls.experiments.config import Config
from epls.mdrnn.actor_critic import ActorCritic
from epls.planning.agent import PlanningAgent
from epls.training.refit import refit_actor_critic
from epls.utility.config.settings import compute_fingerprint
from epls.utility.nn.devices import use_one_thread
from epls.utility.numerics.seeds import BatchedRng, create_rng
from epls.utility.runtime.errors import InputError
from epls.world_model.constraints import Constraints
from epls.world_model.inference import InferenceModel
from epls.world_model.model import WorldModel
from epls.world_model.task_objective import TaskObjective
from epls.world_model.trajectories import imagine_trajectories
from epls.world_model.user_objectives import FormulaObjective, ObjectiveFunction

logger = logging.getLogger(__name__)

_PRIOR_SAMPLE_COUNT, _PROBE_HORIZON = 256, 2
_MAX_CACHED_REFITS = 8
_refit_cache: dict[str, ActorCritic] = {}
"""Tuning and comparisons build many agents for one formula."""


def apply_task(
    config: Config, model: WorldModel, agent: PlanningAgent, function: ObjectiveFunction | None
) -> PlanningAgent:
    """Return `agent` with the task of its game, in which `function` replaces any formula."""
    game, task, planning = agent.game, agent.game.task, config.planning
    function = function or (FormulaObjective(task.objective) if task.objective else None)
    if not (function or task):
        return agent
    check_task(game)
    _check_planner(config, can_refit := model.can_refit)
    with use_one_thread(), torch.inference_mode(False), torch.no_grad():
        constraints = None
        if task.is_constrained:
            constraints = Constraints.calibrate(
                agent.model, game, model.samples, planning.margin_quantile
            )
        objective = TaskObjective(
            agent.objective.discount,
            agent.objective.planning_cost,
            planning.is_terminal_value and can_refit,
            game,
            function,
            constraints,
            planning.tail_length,
        )
        contexts, plans = _sample_start_states(model, agent)
        trajectories = imagine_trajectories(agent.model, game, contexts, plans)
        objective = objective.fit_scale(agent.model, trajectories)
        if constraints:
            constraints.compute_violations(trajectories, None)  # reports a faulty formula now
        if function and not _has_gradient(function, agent, contexts, plans):
            if agent.planner.uses_gradients:
                raise InputError(
                    f"{planning.planning_agent} follows gradients, and the objective has none. "
                    "Write it with smooth torch operations, or choose another planner."
                )
            objective = replace(objective, has_gradient=False)
        if not can_refit:
            if model.mdrnn.actor_critic:
                logger.warning(
                    "Plans get no terminal value and no proposals, because a release before 0.4.0 "
                    "trained this model, and stored no states from which to refit them."
                )
            return replace(agent, objective=objective, max_proposals=0)
        if not (objective.is_terminal_value or agent.max_proposals):
            return replace(agent, objective=objective)
        mdrnn = copy.deepcopy(model.mdrnn)
        mdrnn.actor_critic = _get_actor_critic(config, model, agent.model, objective, contexts)
    refitted_model = InferenceModel(replace(model, mdrnn=mdrnn), agent.model.device)
    return replace(agent, model=refitted_model, objective=objective)


def _check_planner(config: Config, can_refit: bool) -> None:
    name, is_constrained = config.planning.planning_agent, config.planning.task.is_constrained
    if name == "RANDOM" or (name == "PROPOSAL" and (is_constrained or not can_refit)):
        subject = "constraints" if is_constrained else "this objective"
        raise InputError(
            f"{name} evaluates no plans, so it cannot honour {subject}. "
            "Set planning.planning_agent to a planner that searches, such as RHEA."
        )


def _sample_start_states(model: WorldModel, agent: PlanningAgent) -> tuple[Tensor, Tensor]:
    """Return the stored contexts, or else constant ones from the prior, and a random plan each."""
    rng, mdrnn, space = BatchedRng([create_rng("start states")]), model.mdrnn, agent.planner.space
    if model.samples:
        contexts = model.samples.start_contexts.float()
    else:
        latents = torch.from_numpy(rng.normal(_PRIOR_SAMPLE_COUNT, 1, mdrnn.latent_size)[0])
        steps = torch.nn.functional.pad(latents, (0, space.size))
        contexts = steps.expand(-1, mdrnn.context_frames, -1)
    plans = space.sample(rng, len(contexts), _PROBE_HORIZON)[0]
    return contexts.to(agent.model.device), agent.model.to_tensor(plans)


@torch.enable_grad()
def _has_gradient(
    function: ObjectiveFunction, agent: PlanningAgent, contexts: Tensor, plans: Tensor
) -> bool:
    plans = plans.clone().requires_grad_()
    try:
        result = function(imagine_trajectories(agent.model, agent.game, contexts, plans))
        return bool(torch.autograd.grad(result.sum(), plans)[0].nan_to_num().any())
    except RuntimeError, TypeError, AttributeError:  # it detaches, or NumPy refuses a gradient
        return False


def _get_actor_critic(
    config: Config,
    model: WorldModel,
    inference_model: InferenceModel,
    objective: TaskObjective,
    contexts: Tensor,
) -> ActorCritic:
    """Refit the model's actor-critic, unless this process has done so for the same formulas."""
    key = None
    if isinstance(objective.function, FormulaObjective | None):
        game, settings = objective.game, config.model_dump()["simulated_environment"]
        key = compute_fingerprint(
            [model.identity, str(game.task), game.max_decisions, config.seed, config.device],
            [objective.discount, bool(objective.planning_cost), settings],
            [config.planning.margin_quantile, config.planning.refit_rounds],
        )
        if key in _refit_cache:
            return _refit_cache[key]
    start_time = time.monotonic()
    actor_critic = refit_actor_critic(
        model.mdrnn.get_trainable_actor_critic(),
        inference_model,
        objective,
        contexts,
        config.planning.refit_rounds,
        create_rng(config.seed, "refit"),
    )
    logger.info(f"Refitted the critics and the policy in {time.monotonic() - start_time:.1f} s.")
    if key:
        if len(_refit_cache) == _MAX_CACHED_REFITS:
            del _refit_cache[next(iter(_refit_cache))]
        _refit_cache[key] = actor_critic
    return actor_critic
