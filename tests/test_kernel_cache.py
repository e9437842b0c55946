import os
import shutil
import subprocess
import sys
from pathlib import Path

import blepos_edge

KERNEL = """
from blepos_edge.base.jit import kernel
from blepos_edge.toy_constant import VALUE

@kernel
def value():
    return VALUE
"""
PROGRAM = "from blepos_edge.toy_kernel import value; print(value(), len(value.stats.cache_hits))"


def test_a_kernel_is_cached_until_a_constant_in_another_file_changes(tmp_path):
    package = tmp_path / "blepos_edge"
    shutil.copytree(str(Path(blepos_edge.__file__).parent), str(package), ignore=shutil.ignore_patterns("__pycache__"))
    (package / "toy_kernel.py").write_text(KERNEL)
    env = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONDONTWRITEBYTECODE": "1"}
    printed = []
    for constant in (1, 1, 2):
        (package / "toy_constant.py").write_text(f"VALUE = {constant}")
        printed.append(subprocess.check_output([sys.executable, "-c", PROGRAM], cwd=str(tmp_path), env=env).split())
    assert printed == [[b"1", b"0"], [b"1", b"1"], [b"2", b"0"]]  # the value, and whether it came from the cache
