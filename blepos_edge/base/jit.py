"""The one way in which numba kernels are declared."""

import contextlib
import hashlib
import sys
from pathlib import Path
from typing import Any, Callable, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def _digest_of_sources() -> str:
    package = Path(str(sys.modules["blepos_edge"].__file__)).parent
    digest = hashlib.sha256()
    for path in sorted(package.rglob("[!.]*.py")):  # not an editor's lock files
        digest.update(path.read_bytes())
    return digest.hexdigest()


_SOURCES = _digest_of_sources()


class _PackageCache(FunctionCache):
    """numba's cache, mended in two ways.

    A kernel holds the constants and the kernels that it uses, from whatever file, but numba watches only the kernel's
    own. And numba raises on a full disk, and at every start on a file that a power cut left empty.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file = IndexDataCacheFile(self._cache_path, self._impl.filename_base, source_stamp=_SOURCES)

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
    """Compile `function` on its first call, and keep the machine code on disk until any source of the package changes.

    Kernels release the GIL and divide by zero as NumPy does. fastmath stays off, as it may remove NaN tests.
    """
    compiled: Any = njit(nogil=True, error_model="numpy")(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled._cache = _PackageCache(function)
    return cast(Function, compiled)


def formula(function: Function) -> Function:
    """Let kernels call a function that stays plain NumPy for everyone else, so that a formula is written once."""
    return cast(Function, register_jitable(error_model="numpy")(function))
