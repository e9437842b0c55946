"""The one way in which numba kernels are declared."""

from typing import Any, Callable, TypeVar, cast

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and keep the machine code on disk.

    Kernels release the GIL and divide by zero as NumPy does. fastmath stays off, as it may remove NaN tests.
    The cache notices edits only in a kernel's own file, so kernels that call each other share a module.
    """
    return cast(Function, njit(cache=True, nogil=True, error_model="numpy")(function))
