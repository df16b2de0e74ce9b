"""Creates TakeCover's environments, with their visual modifications."""

from typing import Any

from epls.environment.env_factory import EXTRA_FRAMES, Env
from epls.environment.games.doom.env_factory import DoomFactory, Simulator
from epls.environment.games.take_cover.visual_modifications import MODIFICATIONS, apply_modification


class TakeCoverSimulator(Simulator):
    """TakeCover with object info enabled, for the auxiliary labels.

    `reset` accepts the option `wait`: the number of tics to skip, with the player invulnerable, so
    that monsters spawn.
    """

    def __init__(self, env: Env) -> None:
        super().__init__(env)
        self.doom.set_objects_info_enabled(True)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        observation, info = super().reset(seed=seed)
        if self.can_defer_steps and (wait_tics := (options or {}).get("wait")):
            self.doom.send_game_command("god")
            self.pending_steps = wait_tics - 1
            observation, info = self.step(0)[0], {EXTRA_FRAMES: wait_tics}
            self.doom.send_game_command("god")
        return observation, info


class TakeCoverFactory(DoomFactory):
    """Applies the configured visual modification before an engine starts."""

    simulator_class = TakeCoverSimulator
    modifications = MODIFICATIONS

    def make_unstarted_env(self) -> Env:
        env = super().make_unstarted_env()
        return apply_modification(env, self.modification) if self.modification else env
