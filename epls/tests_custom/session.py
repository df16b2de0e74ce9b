"""A finished benchmark on disk: `results.json`, and each trial's actions and plans."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from epls.environment.episode_runner import RolloutSettings
from epls.environment.scenario import Scenario
from epls.tests_custom.benchmark import format_trial_rows, get_trial_path
from epls.utility.config.credentials import redact_credentials
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.task import Task
from epls.utility.storage.episodes import Episode, StoredEpisode
from epls.utility.storage.files import expand_user_path, read_json, write_json
from epls.utility.storage.formats import Header, StoredFormat, rename_keys
from epls.utility.storage.sessions import RESULTS_FILE, list_finished_sessions
from epls.utility.storage.tables import write_csv

SESSIONS_DIRECTORY = "planning_test_results"


def _migrate_version_1(content: Header) -> Header:
    """Add missing defaults: `agent` before 0.3.0, `game_arguments` and `opponent` in 0.1.0."""
    config = {"game_arguments": {}, "opponent": None} | content["config"]
    config["game_arguments"] = redact_credentials(config["game_arguments"])
    return {"agent": "planner"} | content | {"config": config}


SESSION_FORMAT = StoredFormat([_migrate_version_1])


def format_agent_name(agent: str, planner: str) -> str:
    return planner if agent == "planner" else f"{agent} policy"


@dataclass(frozen=True)
class Session:
    """The results of one benchmark, with the config and versions needed to replay it."""

    directory: Path
    game: str
    action_repeat: int
    rollout_settings: RolloutSettings
    model: str
    """The identity hash of the evaluated world model or policy."""
    result: dict[str, Any]
    config: dict[str, Any]
    versions: dict[str, str]
    agent: str
    """`planner`, or the policy kind."""

    def save(self) -> None:
        """Write the CSV tables, then `results.json`, which marks the session as finished."""
        write_csv(self.directory / "trials.csv", format_trial_rows(self.result))
        if "by_kind" in self.result:
            write_csv(self.directory / "by_kind.csv", self.result["by_kind"])
        content = rename_keys(asdict(self), {"rollout_settings": "rules"})
        del content["directory"]
        write_json(self.directory / RESULTS_FILE, SESSION_FORMAT.add_version(content))

    @classmethod
    def load(cls, directory: Path) -> Session:
        path = directory / RESULTS_FILE
        content = read_json(path)
        try:
            content = SESSION_FORMAT.migrate_header(content, path)
            rollout_settings = content.pop("rules")
            rollout_settings["scenario"] = Scenario(**rollout_settings["scenario"])
            return cls(directory, rollout_settings=RolloutSettings(**rollout_settings), **content)
        except InputError:
            raise
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"{path} is not a benchmark session: {error!r}") from error

    @property
    def scenario(self) -> Scenario:
        assert self.rollout_settings.scenario is not None
        return self.rollout_settings.scenario

    @property
    def game_arguments(self) -> dict[str, Any]:
        return dict(self.config["game_arguments"])

    @property
    def opponent(self) -> str | None:
        return self.config["opponent"]

    @property
    def aids(self) -> list[str] | None:
        """What the agent had besides the observation and the reward. None before 0.4.0."""
        return self.result.get("conditions", {}).get("aids")

    @property
    def task(self) -> Task:
        planning = self.config["planning"]
        constraints = tuple(planning.get("constraints", ()))
        return Task(planning.get("objective"), constraints, planning.get("cost_budget"))

    @property
    def conditions(self) -> str:
        """The session's game arguments, opponent and learned `info` keys, as `key=value` text."""
        info_keys = self.config["real_environment"].get("info_keys")
        others = {"opponent": self.opponent, "info_keys": info_keys}
        changes = self.game_arguments | {key: value for key, value in others.items() if value}
        return ", ".join(f"{key}={value}" for key, value in changes.items())

    def load_trial(self, seed: int) -> Episode:
        return StoredEpisode.open(get_trial_path(self.directory, seed)).load()

    def resolve_seed(self, selector: str | int) -> int:
        """Return the seed of the trial that `selector` names: `worst`, `best` or a seed."""
        returns = dict(zip(self.result["seeds"], self.result["returns"], strict=True))
        if isinstance(selector, str):
            return int((min if selector == "worst" else max)(returns, key=returns.__getitem__))
        if selector not in returns:
            raise InputError(
                f"{self.directory} has no trial with seed {selector}. "
                f"Its seeds run from {min(returns)} to {max(returns)}."
            )
        return selector


def find_session(experiment_directory: Path, selector: str) -> Session:
    """Load the session whose number, name or path is `selector`; the latest if it is empty."""
    finished_directories = list_finished_sessions(experiment_directory / SESSIONS_DIRECTORY)
    for directory in reversed(finished_directories):
        if selector in ("", directory.name) or directory.name.startswith(selector.zfill(3) + "_"):
            return Session.load(directory)
    path = expand_user_path(selector)
    directory = path.parent if path.name == RESULTS_FILE else path
    if selector and (directory / RESULTS_FILE).is_file():
        return Session.load(directory)
    latest_names = ", ".join(directory.name for directory in finished_directories[-5:])
    hint = (
        f"The latest are: {latest_names}."
        if latest_names
        else "Set test_suite.is_run_planning_tests first."
    )
    raise InputError(f'No finished session "{selector}" in {experiment_directory}. {hint}')
