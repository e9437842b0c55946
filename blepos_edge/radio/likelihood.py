"""The likelihood of a measurement's residual: Student's t, whose heavy tails keep one reflection from deciding.

For a residual e, a scale s and v degrees of freedom:

    p(e) is proportional to (1 + e^2 / (v s^2)) ^ (-(v + 1) / 2)

The base of that power is the residual's misfit. The misfits of independent measurements multiply, so a place needs only
one power, however many measurements there are.
"""

import math
from typing import Any

import numpy as np

from blepos_edge.base.jit import formula

DEGREES_OF_FREEDOM = 2.0  # Tuned (benchmarks/accuracy.py). Any other value is slower, as it needs a true power.


@formula
def residual_weight(squared_scale: Any) -> Any:
    """1 / (v s^2)."""
    return 1 / (DEGREES_OF_FREEDOM * squared_scale)


@formula
def misfit(residual: Any, weight: Any) -> Any:
    return 1 + residual * residual * weight


@formula
def likelihood(joint_misfit: float) -> float:
    """Of residuals whose misfits multiply to this, up to a constant factor."""
    if DEGREES_OF_FREEDOM == 2:
        return 1 / (joint_misfit * math.sqrt(joint_misfit))
    return joint_misfit ** (-(DEGREES_OF_FREEDOM + 1) / 2)


def deviance(residuals: np.ndarray, scale: Any) -> np.ndarray:
    """-2 log p of each residual, less that of a residual of 0. It stands where least squares has (e / s)^2."""
    return (DEGREES_OF_FREEDOM + 1) * np.log(misfit(residuals, residual_weight(scale**2)))
