"""NumPy reference implementation of swing-up and its 5-10-1 MLP, for benchmarks and tests."""

import numpy as np


def simulate_episode(weights: np.ndarray, seed: int, max_frames: int = 1000) -> float:
    """Return one episode's score for flat MLP `weights`, shaped (71,), by Euler integration."""
    hidden_weights, hidden_bias = weights[:50].reshape(5, 10), weights[50:60]
    output_weights, output_bias = weights[60:70], weights[70]
    x, x_dot, theta, theta_dot = np.random.default_rng(seed).normal((0, 0, np.pi, 0), 0.2)
    pole_mass, total_mass, length, g, friction, dt, score = 0.5, 1.0, 0.6, 9.82, 0.1, 0.01, 0.0
    for _ in range(max_frames):
        sin_theta, cos_theta = np.sin(theta), np.cos(theta)
        hidden = np.tanh(
            np.array([x, x_dot, cos_theta, sin_theta, theta_dot]) @ hidden_weights + hidden_bias
        )
        force = 10 * np.tanh(hidden @ output_weights + output_bias)
        centrifugal_term = pole_mass * length * theta_dot**2 * sin_theta
        x_acc = (
            -2 * centrifugal_term
            + 3 * pole_mass * g * sin_theta * cos_theta
            + 4 * force
            - 4 * friction * x_dot
        ) / (4 * total_mass - 3 * pole_mass * cos_theta**2)
        theta_acc_numerator = (
            -3 * centrifugal_term * cos_theta
            + 6 * total_mass * g * sin_theta
            + 6 * (force - friction * x_dot) * cos_theta
        )
        x, theta = x + x_dot * dt, theta + theta_dot * dt
        x_dot, theta_dot = (
            x_dot + x_acc * dt,
            theta_dot
            + theta_acc_numerator
            / (4 * length * total_mass - 3 * pole_mass * length * cos_theta**2)
            * dt,
        )
        score += (1 + np.cos(theta)) / 2 * np.cos(np.pi * x / 4.8)
        if abs(x) > 2.4:
            break
    return float(score)
