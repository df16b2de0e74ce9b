"""Settings of agent evaluation, model tests, replay and planner comparison."""

from typing import Annotated, Literal

from pydantic import Field

from epls.planning.settings import PlannerName
from epls.utility.config.settings import (
    Count,
    DirectoryName,
    Hashed,
    NonNegativeInt,
    Settings,
    Unhashed,
)

Trials = Annotated[int, Field(ge=1, le=1_000_000)]
EpisodeSeed = Annotated[int, Field(ge=0, lt=2**31)]


class TestSuiteSettings(Settings):
    """Agent evaluation, model tests and replay."""

    __test__ = False  # prevents pytest from collecting this class by its name

    is_run_model_tests: Unhashed[bool] = False
    """Compare the model's predictions with scripted real episodes."""
    is_run_planning_tests: Unhashed[bool] = True
    """Evaluate the agent on the selected scenarios."""
    is_retest_iterations: Unhashed[bool] = False
    """Evaluate the backup of every training iteration, and plot the scores."""
    is_reload_planning_session: Unhashed[bool] = False
    """Replay a stored session instead of running a new evaluation."""
    planning_session_to_load: Unhashed[str] = ""
    """The number, name or path of the session to replay. Defaults to the experiment's latest."""
    replay_trial: Unhashed[Literal["worst", "best"] | NonNegativeInt] = "worst"
    """The trial to display and record as a video: `worst`, `best` or a seed."""
    scenarios: Hashed[list[str] | str] = []
    """The scenario names, or `all`. Defaults to the game's first scenario, which is its standard
    evaluation protocol."""
    trials: Hashed[Trials] = 4
    """The number of episodes per scenario. Use 100 for a publishable score."""
    first_seed: Hashed[EpisodeSeed] = 0
    """The first of the trials' consecutive seeds. Training never uses seeds below 1,000,000."""
    compare_with: Unhashed[DirectoryName | None] = None
    """The name of another experiment to evaluate on the same seeds, for a paired difference."""
    is_score_proposal: Hashed[bool] = True
    """Also evaluate the model's proposal policy without search, if it has one, to measure the gain
    from planning."""
    is_score_random: Hashed[bool] = False
    """Also evaluate a uniform random policy on the same seeds."""
    is_stock_environment: Hashed[bool] = True
    """Evaluate in the stock environment. If false, use the faster simulator, which has the same
    physics and rewards but is not the standard protocol."""
    episodes_per_batch: Hashed[Count] = 4
    """The number of trials that one worker runs in lockstep, as a batch. Increase it on a GPU."""
    fixed_cores: Unhashed[Count | None] = None
    """The number of worker processes for evaluation and tuning. Defaults to one per CPU core."""
    is_logging: Unhashed[bool] = True
    """Store each session on disk. If false, scores are only logged."""
    is_video: Unhashed[bool] = True
    """Record a video of each session's first trial, and of the first trial of each kind in games
    that have trial kinds."""


class ComparisonSettings(Settings):
    """Comparison of planners at equal budgets."""

    planners: Hashed[Annotated[list[PlannerName], Field(min_length=1)]] = [
        "RHEA",
        "RMHC",
        "MCTS",
        "CEM",
        "MPPI",
    ]
    """The planners to compare, on the test suite's seeds and first scenario."""
    budgets: Hashed[Annotated[list[Count], Field(min_length=1)]] = [100, 400, 1600]
    """The budgets at which to evaluate each planner, in model steps per decision."""
