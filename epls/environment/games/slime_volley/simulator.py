"""Slime volleyball against a scripted opponent, or the baseline of `slimevolleygym`.

The kernels update row `i` of `states`, shaped (n, STATE_SIZE), in place.
"""

import math
from typing import Any

import numpy as np

from epls.environment.compiled import BatchSimulator
from epls.environment.games.slime_volley import court as c
from epls.environment.games.slime_volley.baseline import RECURRENT_SIZE, BaselineOpponent
from epls.environment.games.slime_volley.court import BALL, OPPONENT, PLAYER, VX, VY, X, Y
from epls.environment.games.slime_volley.rendering import draw_court
from epls.environment.games.slime_volley.settings import SlimeVolleyOptions
from epls.utility.config.layers import validate_settings
from epls.utility.numerics.jit import compile_kernel

_RNG_MODULUS = 2**31 - 1
_MARGIN = 0.1 * c.DT  # clearance between the ball and a wall after a bounce
_MAX_BALL_X = c.HALF_WIDTH - c.BALL_RADIUS
_MIN_JUMP_DISTANCE = 3.0  # the opponent does not jump for a ball closer to the net
_CONTACT_DEPTH = 0.1  # the opponent intercepts the ball this far below the top of its body
_compile_inline = compile_kernel(error_model="numpy", inline="always")


class SlimeVolley(BatchSimulator):
    """Actions are (forward, backward, jump), each active when above 0.

    An observation, shaped (12,), holds (x, y, vx, vy) of the player, the ball and the opponent,
    scaled by 0.1. The reward is 1 for a point won and -1 for a point lost.
    """

    observation_size, action_size, frames_per_second = 12, 3, 30

    def __init__(self, **options: Any) -> None:
        is_baseline = validate_settings(SlimeVolleyOptions, options).opponent == "baseline"
        self.baseline = BaselineOpponent.load() if is_baseline else None

    def sample_initial_state(self, rng: np.random.Generator) -> np.ndarray:
        states = np.zeros((1, c.STATE_SIZE + (RECURRENT_SIZE if self.baseline else 0)))
        states[0, [PLAYER + X, PLAYER + Y, OPPONENT + X, OPPONENT + Y]] = (
            c.START_DISTANCE,
            c.FLOOR,
            -c.START_DISTANCE,
            c.FLOOR,
        )
        states[0, [c.PLAYER_LIVES, c.OPPONENT_LIVES]] = c.LIVES
        states[0, c.RNG_STATE] = rng.integers(1, _RNG_MODULUS)
        _serve_ball(states, 0)
        return states[0]

    def step(self, states: np.ndarray, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        opponent_actions = self.baseline.select_actions(states) if self.baseline else None
        return _step_states(states, actions, opponent_actions)

    def observe(self, states: np.ndarray) -> np.ndarray:
        return _observe_states(states)

    def render_state(self, state: np.ndarray) -> np.ndarray:
        return draw_court(state)


@_compile_inline
def _observe_states(states: np.ndarray) -> np.ndarray:
    observations = np.empty((len(states), 12), np.float32)
    for i in range(len(states)):
        for column in range(12):
            observations[i, column] = states[i, column] * 0.1
        observations[i, OPPONENT + X] *= -1  # the opponent's x axis is mirrored
        observations[i, OPPONENT + VX] *= -1
    return observations


@_compile_inline
def _step_states(
    states: np.ndarray, actions: np.ndarray, opponent_actions: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Without `opponent_actions`, the script controls the opponent."""
    rewards, is_terminated = np.zeros(len(states)), np.empty(len(states), np.bool_)
    for i in range(len(states)):
        if opponent_actions is None:
            direction, is_jumping = _select_opponent_action(states, i)
        else:
            direction, is_jumping = _decode_action(opponent_actions, i)
        _move_slime(states, i, OPPONENT, -1.0, direction, is_jumping)
        direction, is_jumping = _decode_action(actions, i)
        _move_slime(states, i, PLAYER, 1.0, direction, is_jumping)
        if _step_ball(states, i):
            is_won = states[i, BALL + X] <= 0
            rewards[i] = 1 if is_won else -1
            states[i, c.OPPONENT_LIVES if is_won else c.PLAYER_LIVES] -= 1
            _serve_ball(states, i)
        is_terminated[i] = min(states[i, c.PLAYER_LIVES], states[i, c.OPPONENT_LIVES]) <= 0
    return rewards, is_terminated


@_compile_inline
def _decode_action(actions: np.ndarray, i: int) -> tuple[int, bool]:
    return (actions[i, 1] > 0) - (actions[i, 0] > 0), actions[i, 2] > 0


@_compile_inline
def _sample_uniform(states: np.ndarray, i: int, low: float, high: float) -> float:
    # Lehmer random number generator (MINSTD).
    states[i, c.RNG_STATE] = int(states[i, c.RNG_STATE]) * 48271 % _RNG_MODULUS
    return low + (high - low) * states[i, c.RNG_STATE] / _RNG_MODULUS


@_compile_inline
def _serve_ball(states: np.ndarray, i: int) -> None:
    states[i, BALL + X], states[i, BALL + Y], states[i, c.SERVE_TIMER] = (
        0,
        c.SERVE_HEIGHT,
        c.SERVE_DELAY_FRAMES,
    )
    states[i, BALL + VX] = _sample_uniform(states, i, -20, 20)
    states[i, BALL + VY] = _sample_uniform(states, i, 10, 25)
    _plan_opponent_shot(states, i)


@_compile_inline
def _move_slime(
    states: np.ndarray, i: int, slime: int, side: float, direction: int, is_jumping: bool
) -> None:
    """Move the slime whose state starts at index `slime`. `side` is the sign of its x.

    `direction` is 1 to run away from the net, -1 to run towards it, and 0 to stand.
    """
    vy = states[i, slime + VY] + c.GRAVITY * c.DT
    if states[i, slime + Y] <= c.FLOOR + _MARGIN:
        vy = c.JUMP_SPEED * is_jumping
    y = states[i, slime + Y] + vy * c.DT
    states[i, slime + Y], states[i, slime + VY] = max(y, c.FLOOR), vy if y > c.FLOOR else 0
    min_distance, max_distance = c.NET_RADIUS + c.SLIME_RADIUS, c.HALF_WIDTH - c.SLIME_RADIUS
    distance = side * states[i, slime + X] + direction * c.RUN_SPEED * c.DT
    states[i, slime + X] = side * min(max(distance, min_distance), max_distance)
    states[i, slime + VX] = (
        side * direction * c.RUN_SPEED if min_distance < distance < max_distance else 0
    )


@_compile_inline
def _step_ball(states: np.ndarray, i: int) -> bool:
    """Move the ball and resolve its collisions. Return whether it has hit the floor."""
    previous_x = states[i, BALL + X]
    if states[i, c.SERVE_TIMER] > 0:
        states[i, c.SERVE_TIMER] -= 1
    else:
        ball = _integrate_ball(
            previous_x, states[i, BALL + Y], states[i, BALL + VX], states[i, BALL + VY]
        )
        states[i, BALL + X], states[i, BALL + Y], states[i, BALL + VX], states[i, BALL + VY] = ball
    has_collided = False
    for slime in (OPPONENT, PLAYER):
        x, y, vx, vy = (
            states[i, slime + X],
            states[i, slime + Y],
            states[i, slime + VX],
            states[i, slime + VY],
        )
        has_collided |= _collide_ball(states, i, x, y, vx, vy, c.SLIME_RADIUS)
    has_collided |= _collide_ball(states, i, 0.0, c.NET_HEIGHT, 0.0, 0.0, c.NET_RADIUS)
    states[i, BALL + X], states[i, BALL + VX] = _reflect_off_wall(
        states[i, BALL + X], states[i, BALL + VX]
    )
    x, y, net_limit = states[i, BALL + X], states[i, BALL + Y], c.NET_RADIUS + c.BALL_RADIUS
    if abs(x) <= net_limit < abs(previous_x) and y <= c.NET_HEIGHT:
        states[i, BALL + X], states[i, BALL + VX] = (
            math.copysign(net_limit + _MARGIN, previous_x),
            -states[i, BALL + VX],
        )
    if y >= c.CEILING - c.BALL_RADIUS:
        states[i, BALL + Y], states[i, BALL + VY] = (
            c.CEILING - c.BALL_RADIUS - _MARGIN,
            -states[i, BALL + VY],
        )
    if has_collided:
        _plan_opponent_shot(states, i)
    return y <= c.FLOOR + c.BALL_RADIUS


@_compile_inline
def _integrate_ball(x: float, y: float, vx: float, vy: float) -> tuple[float, float, float, float]:
    """Return (x, y, vx, vy) after one frame of free flight, limited to `MAX_BALL_SPEED`."""
    vy += c.GRAVITY * c.DT
    if vx**2 + vy**2 > c.MAX_BALL_SPEED**2:
        scale = c.MAX_BALL_SPEED / math.sqrt(vx**2 + vy**2)
        vx, vy = vx * scale, vy * scale
    return x + vx * c.DT, y + vy * c.DT, vx, vy


@_compile_inline
def _reflect_off_wall(x: float, vx: float) -> tuple[float, float]:
    return (math.copysign(_MAX_BALL_X - _MARGIN, x), -vx) if abs(x) >= _MAX_BALL_X else (x, vx)


@_compile_inline
def _collide_ball(
    states: np.ndarray, i: int, x: float, y: float, vx: float, vy: float, radius: float
) -> bool:
    """Reflect the ball off a moving disc if they overlap, and return whether they did."""
    dx, dy, contact_distance = (
        states[i, BALL + X] - x,
        states[i, BALL + Y] - y,
        radius + c.BALL_RADIUS,
    )
    if not 0 < dx**2 + dy**2 < contact_distance**2:
        return False
    distance = math.hypot(dx, dy)
    dx, dy = dx / distance, dy / distance
    normal_speed = (states[i, BALL + VX] - vx) * dx + (states[i, BALL + VY] - vy) * dy
    # Resolve the penetration in multiples of 0.1.
    distance += math.ceil((contact_distance - distance) * 10) / 10
    states[i, BALL + X], states[i, BALL + Y] = x + dx * distance, y + dy * distance
    states[i, BALL + VX] -= 2 * normal_speed * dx
    states[i, BALL + VY] -= 2 * normal_speed * dy
    return True


@_compile_inline
def _plan_opponent_shot(states: np.ndarray, i: int) -> None:
    """Sample the opponent's jump height and shot angle, and simulate the ball's trajectory.

    Sets `OPPONENT_TARGET` and `JUMP_TIMER` so that the opponent intercepts the ball.
    """
    jump_frames = max(math.floor(_sample_uniform(states, i, -6, 11)), 0)  # before contact
    jump_height = jump_frames * c.DT * (c.JUMP_SPEED + c.GRAVITY * (jump_frames - 1) * c.DT / 2)
    x, y, vx, vy = (
        states[i, BALL + X],
        states[i, BALL + Y],
        states[i, BALL + VX],
        states[i, BALL + VY],
    )
    contact_frames, contact_distance = states[i, c.SERVE_TIMER], c.SLIME_RADIUS + c.BALL_RADIUS
    while (
        y > c.FLOOR + contact_distance + jump_height * (x < -_MIN_JUMP_DISTANCE) - _CONTACT_DEPTH
        or vy > 0
    ):
        x, y, vx, vy = _integrate_ball(x, y, vx, vy)
        x, vx = _reflect_off_wall(x, vx)
        contact_frames += 1
    incoming_angle = math.atan2(-vx, -vy)  # from vertical, positive towards the player
    outgoing_angle = _sample_uniform(states, i, 0.2, 0.8)
    contact_offset = contact_distance * math.sin((incoming_angle + outgoing_angle) / 2)
    states[i, c.OPPONENT_TARGET] = contact_offset - x if x < 1 else c.START_DISTANCE
    states[i, c.JUMP_TIMER] = (
        contact_frames - jump_frames if jump_frames and x < -_MIN_JUMP_DISTANCE else -1
    )


@_compile_inline
def _select_opponent_action(states: np.ndarray, i: int) -> tuple[int, bool]:
    """Decrement `JUMP_TIMER`. Return `direction` and `is_jumping` for the opponent."""
    error, tolerance = (
        states[i, c.OPPONENT_TARGET] + states[i, OPPONENT + X],
        c.RUN_SPEED * c.DT / 2,
    )
    states[i, c.JUMP_TIMER] -= 1
    return (error > tolerance) - (error < -tolerance), states[i, c.JUMP_TIMER] == -1
