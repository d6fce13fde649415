"""The fuzzer starts from files that load, and keeps a fault when it meets one."""

import runpy
from pathlib import Path

import pytest

import ppl

FUZZ = runpy.run_path(str(Path(__file__).with_name("fuzz.py")))


@pytest.mark.slow
@pytest.mark.parametrize("kind", FUZZ["KINDS"])
def test_the_seeds_load(kind, tmp_path):
    FUZZ["write_seeds"](kind, tmp_path)
    seeds = [path for path in tmp_path.glob(f"*.{kind}") if path.stat().st_size]
    assert len(seeds) > 3
    assert all(ppl.load(path).to_pgm() for path in seeds)


def test_a_fault_is_kept_with_its_shortest_input(tmp_path, monkeypatch):
    monkeypatch.setattr("ppl.formats.uai.read", lambda source: 1 / 0)
    path, faults = tmp_path / "input.uai", tmp_path / "faults"
    faults.mkdir()
    for content in (b"abc", b"a", b"ab"):
        path.write_bytes(content)
        with pytest.raises(ZeroDivisionError) as caught:
            FUZZ["load"](path)
        FUZZ["keep"](caught.value, content, "uai", faults)
    assert [each.read_bytes() for each in faults.glob("*.uai")] == [b"a"]
