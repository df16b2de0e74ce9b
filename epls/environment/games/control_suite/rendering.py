"""Renders a MuJoCo model's first camera, without the effects that are slow on a CPU."""

from typing import Any

import numpy as np
from PIL import Image

from epls.environment.games.mujoco_engine.opengl import call_with_gl_context, mujoco

_MAX_GEOM_COUNT = 2000


class CameraRenderer:
    """Renders square images from camera 0, without shadows or reflections.

    Each pixel averages 2x2 samples. MuJoCo's multisampling also takes four, but is two to three
    times slower on a CPU.
    """

    def __init__(self, model: Any, data: Any, size: int) -> None:
        self.model, self.data, self.size = model, data, size
        model.vis.quality.shadowsize = model.vis.quality.offsamples = 0
        model.vis.global_.offwidth = model.vis.global_.offheight = 2 * size
        self.scene = mujoco.MjvScene(model, _MAX_GEOM_COUNT)
        self.scene.flags[mujoco.mjtRndFlag.mjRND_REFLECTION] = False
        self.options = mujoco.MjvOption()
        self.options.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False  # as in dm_control
        self.camera = mujoco.MjvCamera()
        self.camera.type, self.camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
        self.context = call_with_gl_context(
            lambda: mujoco.MjrContext(model, mujoco.mjtFontScale.mjFONTSCALE_50)
        )
        self.is_terrain_stale = False
        """Whether the model's height fields may have changed since they were uploaded."""

    def render_image(self) -> np.ndarray:
        """Return the current image: (size, size, 3) uint8."""
        return call_with_gl_context(self._draw_scene)

    def close(self) -> None:
        call_with_gl_context(self.context.free)

    def _draw_scene(self) -> np.ndarray:
        for index in range(self.model.nhfield if self.is_terrain_stale else 0):
            mujoco.mjr_uploadHField(self.model, self.context, index)
        self.is_terrain_stale = False
        categories = mujoco.mjtCatBit.mjCAT_ALL
        mujoco.mjv_updateScene(
            self.model, self.data, self.options, None, self.camera, categories, self.scene
        )
        viewport = mujoco.MjrRect(0, 0, 2 * self.size, 2 * self.size)
        image = np.empty((2 * self.size, 2 * self.size, 3), np.uint8)
        mujoco.mjr_setBuffer(mujoco.mjtFramebuffer.mjFB_OFFSCREEN, self.context)
        mujoco.mjr_render(viewport, self.scene, self.context)
        mujoco.mjr_readPixels(image, None, viewport, self.context)
        return np.asarray(Image.fromarray(image).reduce(2))[::-1].copy()  # OpenGL's rows ascend
