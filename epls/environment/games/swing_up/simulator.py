"""Cart-pole swing-up: swing a hanging pole upright and balance it near the centre of the rail."""

import math

import numpy as np
from PIL import Image, ImageDraw

from epls.environment.compiled import BatchSimulator
from epls.utility.numerics.jit import compile_kernel

POLE_MASS, TOTAL_MASS, POLE_LENGTH = 0.5, 1.0, 0.6  # the pole and the cart have equal mass
GRAVITY, FRICTION, MAX_FORCE, DT, X_LIMIT = 9.82, 0.1, 10.0, 0.01, 2.4
_WIDTH, _HEIGHT, _SCALE = 600, 240, 110


class SwingUp(BatchSimulator):
    """A state is (x, velocity, cos(angle), sin(angle), angular velocity, angle).

    The angle is 0 when the pole is upright. The observation is the first five entries, and the
    action is the force on the cart, in [-1, 1].
    """

    observation_size, action_size, frames_per_second = 5, 1, 100

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        x, velocity, angle, omega = rng.normal((0, 0, math.pi, 0), 0.2)
        return np.array([x, velocity, math.cos(angle), math.sin(angle), omega, angle])

    def step(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return _step_states(states, actions)

    def observe(self, states: np.ndarray) -> np.ndarray:
        return states[:, :5].astype(np.float32)

    def render_state(self, state: np.ndarray) -> np.ndarray:
        image = Image.new("RGB", (_WIDTH, _HEIGHT), "white")
        canvas, centre_x, y = ImageDraw.Draw(image), _WIDTH / 2, _HEIGHT / 2
        x, pole_pixels = centre_x + state[0] * _SCALE, POLE_LENGTH * _SCALE
        tip = x - pole_pixels * state[3], y - pole_pixels * state[2]
        canvas.line([centre_x - X_LIMIT * _SCALE, y, centre_x + X_LIMIT * _SCALE, y], "grey", 2)
        canvas.rectangle([x - 22, y - 11, x + 22, y + 11], "firebrick")
        canvas.line([x, y, *tip], "navy", 8)
        canvas.circle(tip, 7, "navy")
        return np.array(image)


@compile_kernel(error_model="numpy")
def _step_states(states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply one Euler step in place. Return rewards and termination flags, each shaped (n,)."""
    rewards, is_terminated = np.empty(len(states)), np.empty(len(states), np.bool_)
    for env_index in range(len(states)):
        x, velocity, cos = states[env_index, 0], states[env_index, 1], states[env_index, 2]
        sin, omega, angle = states[env_index, 3], states[env_index, 4], states[env_index, 5]
        force = MAX_FORCE * min(max(actions[env_index, 0], -1.0), 1.0) - FRICTION * velocity
        centripetal, denominator = (
            POLE_MASS * POLE_LENGTH * omega**2 * sin,
            4 * TOTAL_MASS - 3 * POLE_MASS * cos**2,
        )
        acceleration = (
            -2 * centripetal + 3 * POLE_MASS * GRAVITY * sin * cos + 4 * force
        ) / denominator
        angular_term = -3 * centripetal * cos + 6 * TOTAL_MASS * GRAVITY * sin + 6 * force * cos
        x, angle = x + velocity * DT, angle + omega * DT
        states[env_index, 0], states[env_index, 1] = x, velocity + acceleration * DT
        states[env_index, 2], states[env_index, 3] = math.cos(angle), math.sin(angle)
        states[env_index, 4], states[env_index, 5] = (
            omega + angular_term / (POLE_LENGTH * denominator) * DT,
            angle,
        )
        rewards[env_index] = (1 + states[env_index, 2]) / 2 * math.cos(math.pi * x / (2 * X_LIMIT))
        is_terminated[env_index] = abs(x) > X_LIMIT
    return rewards, is_terminated
