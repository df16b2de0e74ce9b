"""Renders Gymnasium's MuJoCo robots in the process's shared OpenGL context.

Gymnasium creates a context per environment, but does not make it current before rendering or
freeing, so concurrent environments corrupt each other's frames.
"""

from typing import Any

from epls.environment.games.mujoco_engine.opengl import call_with_gl_context

# isort: split
from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer, OffScreenViewer


class _SharedContextViewer(OffScreenViewer):
    """An offscreen viewer that neither creates nor frees an OpenGL context."""

    def _get_opengl_backend(self, width: int, height: int) -> None:
        pass

    def make_context_current(self) -> None:
        pass

    def free(self) -> None:
        pass


class SharedContextRenderer(MujocoRenderer):
    """Replaces `renderer`, and keeps its model, camera and options."""

    viewer: Any

    def __init__(self, renderer: MujocoRenderer) -> None:
        vars(self).update(vars(renderer), viewer=None, _viewers={})
        renderer.close()

    def render(self, render_mode: str | None) -> Any:
        if render_mode != "rgb_array":
            return super().render(render_mode)
        return call_with_gl_context(self._render_image)

    def close(self) -> None:
        if viewer := self._viewers.pop("rgb_array", None):
            call_with_gl_context(viewer.con.free)

    def _render_image(self) -> Any:
        if "rgb_array" not in self._viewers:
            assert self.width and self.height
            self.viewer = self._viewers["rgb_array"] = _SharedContextViewer(
                self.model, self.data, self.width, self.height, self.max_geom, self._vopt
            )
            self._set_cam_config()
        self._viewers["rgb_array"]._set_mujoco_buffer()
        return super().render("rgb_array")
