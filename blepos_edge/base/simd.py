"""log2, exp2 and atan2 in float32, as polynomials without branches.

A loop that calls the C library's runs one element at a time. One that calls these is vectorised, and is about ten times
quicker. Each is good to 1e-5. In such a loop every constant must be a `single`, or numba widens the sum to float64. A
`**` keeps numba 0.53 from vectorising it, and a count that is no multiple of LANES leaves a slow remainder.
"""

import math
from typing import Any, Callable, Tuple

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from blepos_edge.base.jit import inner_kernel

single: Any = np.float32
LANES = 32  # elements that a vectorised loop takes at a time

_MANTISSA_BITS = 23  # of a float32
_EXPONENT_BIAS = 127
LEAST_EXPONENT = -120.0  # `exp2` stops here, short of the denormal numbers, which are slow


def _interpolant(function: Callable[[np.ndarray], np.ndarray], degree: int) -> Tuple[Any, ...]:
    """The coefficients of the Chebyshev interpolant on [0, 1], from the highest power down."""
    series = Chebyshev.interpolate(function, degree, domain=[0, 1]).convert(kind=Polynomial)
    return tuple(series.coef[::-1].astype(single))


_LOG2_OF_ONE_PLUS = _interpolant(lambda x: np.log2(1 + x), 6)
_EXP2 = _interpolant(np.exp2, 4)
_ATAN_OVER_ROOT = _interpolant(lambda x: np.arctan(np.sqrt(x)) / np.sqrt(x), 5)


@inner_kernel
def log2(x: Any) -> Any:
    """x must be positive."""
    bits = single(x).view(np.int32)
    exponent = single(np.int32((bits >> _MANTISSA_BITS) - _EXPONENT_BIAS))
    m = single(np.int32(bits & ((1 << _MANTISSA_BITS) - 1))) * single(1 / (1 << _MANTISSA_BITS))
    c = _LOG2_OF_ONE_PLUS
    return exponent + ((((((c[0] * m + c[1]) * m + c[2]) * m + c[3]) * m + c[4]) * m + c[5]) * m + c[6])


@inner_kernel
def exp2(x: Any) -> Any:
    """x must be under 128."""
    biased = max(x, single(LEAST_EXPONENT)) + single(_EXPONENT_BIAS)
    whole = np.int32(biased)
    m = biased - single(whole)
    c = _EXP2
    return np.int32(whole << _MANTISSA_BITS).view(single) * ((((c[0] * m + c[1]) * m + c[2]) * m + c[3]) * m + c[4])


@inner_kernel
def atan2(y: Any, x: Any) -> Any:
    tangent = min(abs(x), abs(y)) / max(max(abs(x), abs(y)), single(1e-30))
    m = tangent * tangent
    c = _ATAN_OVER_ROOT
    angle = tangent * (((((c[0] * m + c[1]) * m + c[2]) * m + c[3]) * m + c[4]) * m + c[5])
    angle = single(math.pi / 2) - angle if abs(y) > abs(x) else angle
    angle = single(math.pi) - angle if x < 0 else angle
    return -angle if y < 0 else angle
