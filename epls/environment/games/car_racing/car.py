"""Gymnasium's car dynamics, with the tyre forces computed on Python floats.

Gymnasium spends most of a step on NumPy scalars and on skid marks that no observation shows. The
order of the operations here keeps every force bit-identical to Gymnasium's.
"""

import math

from gymnasium.envs.box2d.car_dynamics import (
    ENGINE_POWER,
    FRICTION_LIMIT,
    SIZE,
    WHEEL_MOMENT_OF_INERTIA,
    Car,
)

_TYRE_STIFFNESS = 205000 * SIZE * SIZE
_GRASS_FRICTION_LIMIT = FRICTION_LIMIT * 0.6
_WHEEL_LOCK_BRAKE = 0.9


class FastCar(Car):
    """A replacement for Gymnasium's `Car` that avoids NumPy scalars and omits skid marks."""

    def gas(self, gas: float) -> None:
        target_gas = min(max(float(gas), 0.0), 1.0)
        for wheel in self.wheels[2:]:
            wheel.gas += min(target_gas - wheel.gas, 0.1)

    def step(self, dt: float) -> None:
        for wheel in self.wheels:
            joint = wheel.joint
            joint.motorSpeed = min(max(50.0 * (float(wheel.steer) - joint.angle), -3.0), 3.0)

            omega, brake = wheel.omega, float(wheel.brake)
            omega += dt * ENGINE_POWER * wheel.gas / WHEEL_MOMENT_OF_INERTIA / (abs(omega) + 5.0)
            if brake >= _WHEEL_LOCK_BRAKE:
                omega = 0.0
            elif brake > 0:
                omega -= math.copysign(min(15 * brake, abs(omega)), omega)

            axle, velocity = wheel.GetWorldVector((1, 0)), wheel.linearVelocity
            cos, sin, vx, vy = axle.x, axle.y, velocity.x, velocity.y
            longitudinal = (omega * wheel.wheel_rad - (cos * vy - sin * vx)) * _TYRE_STIFFNESS
            lateral = -(cos * vx + sin * vy) * _TYRE_STIFFNESS
            force = math.sqrt(longitudinal * longitudinal + lateral * lateral)
            friction_limit = FRICTION_LIMIT if wheel.tiles else _GRASS_FRICTION_LIMIT
            if force > friction_limit:
                longitudinal, lateral = (
                    longitudinal / force * friction_limit,
                    lateral / force * friction_limit,
                )

            wheel.omega = omega - dt * longitudinal * wheel.wheel_rad / WHEEL_MOMENT_OF_INERTIA
            wheel.ApplyForceToCenter(
                (lateral * cos - longitudinal * sin, lateral * sin + longitudinal * cos), True
            )
