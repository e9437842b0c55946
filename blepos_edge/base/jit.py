"""The one way in which numba kernels are declared."""

import contextlib
import hashlib
import inspect
import sys
from pathlib import Path
from typing import Any, Callable, Dict, List, TypeVar, cast

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])
njit: Any = numba.njit  # whose annotations lack some of the options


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
    compiled: Any = njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function)
    with contextlib.suppress(RuntimeError):  # no folder is writable
        compiled._cache = _PackageCache(function)
    return cast(Function, compiled)


def inner_kernel(function: Function) -> Function:
    """A kernel that only other kernels call, and that neither allocates an array nor returns one.

    It needs no wrapper for Python, and counts no references. So it compiles sooner, and a named tuple of arrays is free
    to pass, where each of them would cost two atomic operations.
    """
    compiled = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)(function)
    compiled._insert = lambda *_: None  # so that a call from Python is a TypeError, and does not crash it
    return cast(Function, compiled)


def entry_kernel(function: Function) -> Function:
    """A kernel that Python calls with named tuples. They cross over field by field, and are put together again inside.

    numba 0.53, which a Nano has, garbles its fingerprint of an argument once that passes 40 bytes, as a named tuple's
    does. Each call then types the argument afresh, which is slow and leaks. The annotations say which are named tuples.
    """
    scope: Dict[str, Any] = {"__name__": function.__module__, "whole": njit(inline="always")(function)}
    names, spread, fields, gathered = [], [], [], []
    for name, parameter in inspect.signature(function).parameters.items():
        own_fields = [f"{name}_{field}" for field in getattr(parameter.annotation, "_fields", ())]
        scope[f"{name}_type"] = parameter.annotation
        names.append(name)
        spread.append(f"*{name}" if own_fields else name)
        fields += own_fields or [name]
        gathered.append(f"{name}_type({', '.join(own_fields)})" if own_fields else name)

    def define(parameters: List[str], callee: str, arguments: List[str]) -> Any:
        source = f"lambda {', '.join(parameters)}: {callee}({', '.join(arguments)})"
        defined = eval(compile(source, function.__code__.co_filename, "eval"), scope)
        defined.__qualname__ = f"{function.__name__}_to_{callee}"  # names its files in the cache
        return defined

    scope["flat"] = kernel(define(fields, "whole", gathered))
    return cast(Function, define(names, "flat", spread))


def formula(function: Function) -> Function:
    """Let kernels call a function that stays plain NumPy for everyone else, so that a formula is written once."""
    return cast(Function, register_jitable(error_model="numpy")(function))
