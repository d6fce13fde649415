"""The cache of kernels on disk, across processes."""

import os
import shutil
import subprocess
import sys

import pytest

from ppl.saving import read_sealed, write_sealed

SOURCES = {
    "settings.py": "OFFSET = 1.0\n",
    "demo/__init__.py": "",
    "demo/parts.py": "from ppl.native.pointers import helper\n\n@helper\ndef scaled(x):\n    return 2 * x\n",
    "demo/kernels.py": """
from __future__ import annotations
import numpy as np
from demo.parts import scaled
from ppl.native.kernel import Kernel
from settings import OFFSET

@Kernel
def answer(x: float) -> float:
    return np.floor(scaled(x)) + OFFSET
""",
}


def run(folder, before="", **environment):
    """The kernel's answer in a new process, and whether it had to be compiled."""
    script = (
        f"import sys; from demo.kernels import answer; {before or 'pass'}; print(answer(10.2), 'numba' in sys.modules)"
    )
    environment = os.environ | {"PPL_CACHE_DIR": str(folder / "cache"), "PPL_CPU": ""} | environment
    done = subprocess.run(
        [sys.executable, "-B", "-c", script], cwd=folder, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    value, compiled = done.stdout.split()
    assert ("compiling" in done.stderr) == (compiled == "True")
    return float(value), compiled == "True"


@pytest.fixture(scope="module")
def warmed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("warmed")
    (folder / "demo").mkdir()
    for name, text in SOURCES.items():
        (folder / name).write_text(text)
    assert run(folder) == (21, True)
    return folder


@pytest.fixture
def project(warmed, tmp_path):
    return shutil.copytree(warmed, tmp_path / "project")


def test_a_second_process_does_not_import_numba(project):
    assert run(project) == (21, False)


def test_a_damaged_entry_is_replaced(project):
    (entry,) = (project / "cache/kernels").iterdir()
    entry.write_bytes(entry.read_bytes()[:-40])
    assert [run(project), run(project)] == [(21, True), (21, False)]


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda b: b[:20], lambda b: b[:-1], lambda b: b[:40] + b"!" + b[41:]]
)
def test_any_damage_is_noticed(tmp_path, damage):
    entry = tmp_path / "entry"
    write_sealed(entry, bytes(100))
    assert read_sealed(entry) == bytes(100)
    entry.write_bytes(damage(entry.read_bytes()))
    assert read_sealed(entry) is None


def test_an_unwritable_cache_only_costs_time(project):
    assert run(project, PPL_CACHE_DIR=str(project / "settings.py")) == (21, True)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("demo/kernels.py", "+ OFFSET", "- OFFSET", 19),
        ("demo/parts.py", "2 *", "3 *", 31),
        ("settings.py", "1", "5", 25),
    ],
)
def test_an_edit_is_never_served_stale(project, name, old, new, expected):
    (project / name).write_text(SOURCES[name].replace(old, new))
    assert run(project) == (expected, True)


def test_an_edit_while_a_process_runs_is_not_served_stale(project):
    edited = SOURCES["demo/parts.py"].replace("2 *", "3 *")
    assert run(project, f"import pathlib; pathlib.Path('demo/parts.py').write_text({edited!r})") == (21, False)
    assert run(project) == (31, True)


def test_generic_code_has_its_own_entry(project):
    assert [run(project, PPL_CPU="generic"), run(project)] == [(21, True), (21, False)]
