import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from cdc_assets.jit import kernel, objects

ROUTINE = """
import constants
from cdc_assets.jit import inline, load8
from constants import FACTOR, TABLE

@inline
def weigh(data, at):
    return load8(data, at) * {} * FACTOR * TABLE[1] * constants.PAIR[1]
"""
CONSTANTS = """
import numpy as np
FACTOR, TABLE, PAIR = {}, np.array([0, {}]), (0, {})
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
    (tmp_path / "constants.py").write_text(CONSTANTS.format(1, 1, 1))
    (tmp_path / "program.py").write_text(PROGRAM)

    def run(count=5, **variables):
        own = {"XDG_CACHE_HOME": str(tmp_path / "cache"), "PYTHONPATH": os.pathsep.join(sys.path)}
        env = os.environ | own | {"NUMBA_CACHE_DIR": ""} | variables
        command = [sys.executable, "-B", tmp_path / "program.py", str(count)]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        return done.stdout.strip() or done.stderr.splitlines()[-1]

    return run


def test_cached_code_is_used_only_while_it_is_whole_and_current(run, tmp_path):
    assert [run(), run()] == ["20 True", "20 False"]
    [code] = tmp_path.glob("__pycache__/*.o")
    code.write_bytes(code.read_bytes()[:-1])
    assert run() == "20 True"
    (tmp_path / "other/routines.py").write_text(ROUTINE.format(3))
    assert run() == "30 True"
    assert run(6, NUMBA_BOUNDSCHECK="1") == "IndexError: total went out of bounds"


def test_changed_constant_compiles_again_wherever_it_is_defined(run, tmp_path):
    assert run() == "20 True"
    for values, expected in [((2, 1, 1), 40), ((2, 3, 1), 120), ((2, 3, 5), 600)]:
        (tmp_path / "constants.py").write_text(CONSTANTS.format(*values))
        assert run() == f"{expected} True"
    (tmp_path / "constants.py").write_text(CONSTANTS.format(2, 3, 5) + "UNUSED = 1")
    assert run() == "600 False"


def test_no_code_is_loaded_from_a_folder_or_file_that_others_can_write(run, tmp_path):
    chosen = {"NUMBA_CACHE_DIR": str(tmp_path / "chosen")}
    assert [run(**chosen), run(**chosen)] == ["20 True", "20 False"]
    [code] = tmp_path.glob("chosen/cdc-assets/*.o")
    code.chmod(0o664)
    assert [run(**chosen), run(**chosen)] == ["20 True", "20 False"]
    code.parent.chmod(0o757)
    assert [run(**chosen), run(**chosen)] == ["20 True", "20 False"]
    assert list(tmp_path.glob("__pycache__/*.o"))


def test_no_code_is_loaded_from_another_users_file(tmp_path, monkeypatch):
    (tmp_path / "code.o").touch(0o644)
    os.close(objects._open_trusted(tmp_path / "code.o", os.O_RDONLY))
    found = SimpleNamespace(st_uid=os.geteuid() + 4321, st_mode=0o644)
    with monkeypatch.context() as patch, pytest.raises(PermissionError):
        patch.setattr(os, "fstat", lambda _: found)
        objects._open_trusted(tmp_path / "code.o", os.O_RDONLY)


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


@pytest.mark.parametrize("offset", ["HEADER_WORDS", "ARRAY_DATA", "ARRAY_SHAPE", "RECORD_DATA"])
@pytest.mark.parametrize("error", [-1, 1])
def test_wrong_offset_is_noticed(offset, error, monkeypatch):
    assert objects.layouts_hold.__wrapped__()
    monkeypatch.setattr(objects, offset, getattr(objects, offset) + error)
    assert not objects.layouts_hold.__wrapped__()


def test_another_calling_convention_runs_through_plain_numba(run, tmp_path):
    changed = "from cdc_assets.jit import objects\nobjects.ENTRY_TYPE = 'void (ptr)'\n"
    (tmp_path / "program.py").write_text(changed + PROGRAM)
    assert run() == "20 True"
    assert not list(tmp_path.rglob("*.o"))
    assert run(6, NUMBA_BOUNDSCHECK="1").startswith("IndexError")


def test_too_many_results_are_refused():
    with pytest.raises(TypeError, match="at most 4 integers"):
        kernel(lambda n: (n, n, n, n, n))(1)
