"""Selects the parts that an agent observes, by `real_environment.observation`."""

import math
from contextlib import suppress

from gymnasium.spaces import Dict

from epls.environment.env_factory import EnvironmentInfo
from epls.environment.observation_parts import RENDERING_NAME, ImagePart, Part, RenderingPart
from epls.environment.part_kinds import SUPPORTED_LEAF_TYPES, create_part, format_part_name
from epls.environment.settings import RealEnvironmentSettings
from epls.utility.runtime.errors import InputError
from epls.utility.spaces.nested import iterate_leaves

_KEY = "real_environment.observation"
_MODES = ("auto", "state", "pixels", "screen")


class PartSelector:
    """Resolves the setting against one environment. Only selected parts need be unambiguous."""

    def __init__(
        self, game_id: str, info: EnvironmentInfo, settings: RealEnvironmentSettings
    ) -> None:
        self.game_id, self.info, self.settings = game_id, info, settings
        leaves = list(iterate_leaves(info.observation_space))
        self.names = [format_part_name(path) for path, _ in leaves]
        self._leaves = {
            name: (path, space)
            for name, (path, space) in zip(self.names, leaves, strict=True)
            if isinstance(space, SUPPORTED_LEAF_TYPES) and 0 not in (space.shape or ())
        }
        if len(set(self.names)) < len(self.names):
            raise InputError(f"{game_id}: the observation's part names repeat: {self.names}.")
        for name in settings.parts.keys() - self._leaves.keys():
            self._raise_unknown_name("real_environment.parts", name)

    def select_parts(self) -> list[Part]:
        """Return the parts in the space's order, followed by the rendering if that is selected."""
        match self.settings.observation:
            case "screen":
                return [self.select_screen()]
            case "auto":
                return self._create_parts() or [self._select_rendering("no numeric part")]
            case "pixels":
                images = [part for part in self._create_parts() if isinstance(part, ImagePart)]
                return [*images] or [self._select_rendering("no image")]
            case "state":
                parts = [part for part in self._create_parts() if not isinstance(part, ImagePart)]
                if not parts:
                    raise InputError(f"{_KEY} is state, but {self._describe_lack('no state')}.")
                return parts
        names = self._resolve_names()
        parts = [self._create_part(name) for name in self._leaves if name in names]
        return [*parts, self._select_rendering()] if names - self._leaves.keys() else parts

    def list_state_names(self) -> list[str]:
        """Return the names of the parts that a policy on one flat vector takes."""
        if self.settings.observation in ("auto", "screen"):
            return list(self._leaves)
        parts = self.select_parts()
        if any(isinstance(part, RenderingPart) for part in parts):
            raise InputError(f"This policy takes a vector, but {_KEY} selects env.render().")
        return [part.name for part in parts]

    def select_screen(self) -> ImagePart:
        """Return the one image for a consumer of a single RGB image, or else the rendering."""
        if self.settings.observation == "screen":
            return self._select_largest_image() or self._select_rendering("no image")
        images = [part for part in self.select_parts() if isinstance(part, ImagePart)]
        if not images and self.settings.observation == "auto":
            return self._select_rendering("no image")
        if not (images := [part for part in images if part.channel_count in (1, 3)]):
            raise InputError(
                f"This agent or game takes one colour or greyscale image, and {_KEY} selects none "
                f"from {self.game_id}. Set it to render, or to screen for an RGBA image."
            )
        return max(images, key=lambda part: (part.channel_count, math.prod(part.shape)))

    def _select_largest_image(self) -> ImagePart | None:
        """Consider only unnested greyscale, RGB and RGBA images in a standard range."""
        max_depth, images = isinstance(self.info.observation_space, Dict), []
        for name in self._leaves:
            with suppress(InputError):
                part = self._create_part(name)
                if (
                    isinstance(part, ImagePart)
                    and len(part.path) <= max_depth
                    and len(part.shape) <= 3
                    and part.channel_count in (1, 3, 4)
                    and (part.low, part.high) in ((0, 1), (0, 255))
                ):
                    images.append(part)
        return max(
            images, key=lambda part: (math.prod(part.shape), part.name == "screen"), default=None
        )

    def _resolve_names(self) -> set[str]:
        """Return the part names that the setting lists. A `Dict`'s name stands for its parts."""
        value, names = self.settings.observation, set()
        for requested in [value] if isinstance(value, str) else value:
            prefix = f"{format_part_name((requested,))}/"
            matches = [name for name in self._leaves if f"{name}/".startswith(prefix)]
            if not matches and requested != RENDERING_NAME:
                self._raise_unknown_name(_KEY, requested)
            names.update(matches or [RENDERING_NAME])
        return names

    def _create_parts(self) -> list[Part]:
        return [self._create_part(name) for name in self._leaves]

    def _create_part(self, name: str) -> Part:
        return create_part(self.game_id, *self._leaves[name], self.settings.parts.get(name, {}))

    def _select_rendering(self, lack: str = "") -> RenderingPart:
        if not self.info.can_render:
            cause = f"{self._describe_lack(lack)}, and it" if lack else self.game_id
            raise InputError(
                f'There is no pixel input for {_KEY}: {cause} has no "rgb_array" render mode.'
            )
        return RenderingPart(self.game_id)

    def _describe_lack(self, lack: str) -> str:
        space = str(self.info.observation_space)[:200]
        return f"the observation space of {self.game_id}, {space}, holds {lack}"

    def _raise_unknown_name(self, key: str, name: str) -> None:
        modes = f" {_KEY} also takes {', '.join(_MODES)} or {RENDERING_NAME}." * (key == _KEY)
        raise InputError(
            f'{key}: {self.game_id} has no numeric part "{name}". '
            f"Its parts are {', '.join(self._leaves)[:500]}.{modes}"
        )
