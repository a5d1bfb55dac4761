import os
import subprocess
import sys

import numpy as np
import pytest

from cdc_assets.jit import kernel

ROUTINE = """
from cdc_assets.jit import inline, load8

@inline
def weigh(data, at):
    return load8(data, at) * {}
"""
PROGRAM = """
import sys
import numpy as np
from cdc_assets.jit import kernel
from other.routines import weigh

@kernel
def total(data, count):
    result = 0
    for at in range(count):
        result += weigh(data, at)
    return result

print(total(np.arange(5, dtype=np.uint8), int(sys.argv[1])), "numba" in sys.modules)
"""


@pytest.fixture
def run(tmp_path):
    """Runs a kernel in a new process. Gives its result, and whether Numba was needed."""
    (tmp_path / "other").mkdir()
    (tmp_path / "other/routines.py").write_text(ROUTINE.format(2))
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(count=5, **variables):
        own = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": os.pathsep.join(sys.path)}
        env = os.environ | own | {"NUMBA_CACHE_DIR": ""} | variables
        command = [sys.executable, "-B", tmp_path / "program.py", str(count)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        return done.stdout.strip() or done.stderr.splitlines()[-1]

    return run


def test_kept_code_is_used_only_while_it_is_whole_and_current(run, tmp_path):
    assert [run(), run()] == ["20 True", "20 False"]
    [kept] = tmp_path.glob("__pycache__/*.o")
    kept.write_bytes(kept.read_bytes()[:-1])
    assert run() == "20 True"
    (tmp_path / "other/routines.py").write_text(ROUTINE.format(3))
    assert run() == "30 True"
    assert run(6, NUMBA_BOUNDSCHECK="1") == "IndexError: total went out of bounds"


def test_install_that_cannot_be_written_compiles_only_once(run, tmp_path):
    (tmp_path / "__pycache__").touch()
    assert [run(), run()] == ["20 True", "20 False"]


def test_no_home_either_and_a_temporary_folder_that_others_could_write(run, tmp_path):
    (tmp_path / "__pycache__").touch()
    (tmp_path / "cache").touch()
    assert [run(TMPDIR=str(tmp_path)) for _ in range(2)] == ["20 True", "20 False"]
    next(tmp_path.glob("cdc-assets-kernels-*")).chmod(0o777)
    assert run(TMPDIR=str(tmp_path)) == "20 True"


def test_array_with_gaps_is_refused():
    with pytest.raises(ValueError, match="contiguous"):
        kernel(lambda data: len(data))(np.arange(9)[::2])
