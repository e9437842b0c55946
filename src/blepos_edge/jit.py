"""The one way in which numba kernels are declared."""

import contextlib
from typing import Any, Callable, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])


class _ExpendableCache(FunctionCache):
    """numba's own cache raises on a full disk, and at every start on a file that a power cut left empty."""

    def load_overload(self, *signature_and_context: Any) -> Any:
        try:
            return super().load_overload(*signature_and_context)
        except Exception:  # unpickling damaged bytes can raise anything
            with contextlib.suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *signature_and_code: Any) -> None:
        with contextlib.suppress(Exception):
            super().save_overload(*signature_and_code)


def kernel(function: Function) -> Function:
    """Compile `function` on its first call, and keep the machine code on disk if there is a place for it.

    Kernels release the GIL and divide by zero as NumPy does. fastmath stays off, as it may remove NaN tests.
    The cache notices edits only in a kernel's own file, so kernels that call each other share a module.
    """
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled._cache = _ExpendableCache(function)
    return cast(Function, compiled)
