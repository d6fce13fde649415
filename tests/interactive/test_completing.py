"""Tab, at the prompt and in shells."""

import os
import shutil
import subprocess

import pytest

from ppl.cli.main import main
from ppl.cli.repl.commands import carry_out
from ppl.cli.repl.completing import choices
from ppl.cli.repl.reading import Input
from ppl.cli.repl.session import Session

MODEL = """domain Town = {"St Louis", Paris}
node `blood type`: {A, B, rain} ~ Categorical([0.5, 0.25, 0.25])
node rain[Town] ~ Bernoulli(0.5)
data N = 2
node pick ~ DiscreteUniform(shops)"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("my cases.csv", "burnt.pgm"):
        (tmp_path / name).touch()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [
        ("P(blo", ["`blood type`"]),
        ("P(RA", ["rain"]),
        ("P(rain[", ['"St Louis"', "Paris"]),
        ('P(rain["St ', ['"St Louis"']),
        ("P(rain[Paris] = ", ["false", "true"]),
        (":observe `blood type` = ", ["A", "B", '"rain"']),
        ("observe pick = ", ["north", "south"]),
        ("node x ~ Half", ["HalfCauchy(", "HalfNormal("]),
        ("node x: sim", ["simplex"]),
        ("let y = sigm", ["sigmoid("]),
        ("plat", ["plate"]),
        (":si", ["simulate"]),
        (":load bur", ["burglary", "burnt.pgm"]),
        (":data my c", ["my cases.csv"]),
        (":method junc", ["junction-tree"]),
        (":method gibbs dr", ["draws="]),
        ("# ra", []),
    ],
)
def test_at_the_prompt(typed, offered):
    session = Session(is_interactive=True)
    carry_out(session, [Input(MODEL, 1)])
    carry_out(session, [Input(":set shops = [north, south]", 1, is_command=True)])
    assert [each.text for each in choices(session, typed)] == offered


ASKING = {
    "bash": 'source ./script; read -ra COMP_WORDS <<< "$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); '
    '_ppl; printf "%s\\n" "${COMPREPLY[@]}"',
    "fish": 'source script; complete -C "$LINE"',
}
IN_SHELLS = {
    "ppl sim": ["simulate"],
    "ppl run bur": ["burglary", "burnt.pgm"],
    "ppl run asia --max-s": ["--max-sweeps"],
    "ppl run asia --method junc": ["junction-tree"],
    "ppl run asia --scan r": ["random"],
    "ppl run asia --data my": ["my cases.csv"],
    "ppl fmt --ch": ["--check"],
    "ppl completion z": ["zsh"],
}


def write_script(shell, capsys, tmp_path):
    if not shutil.which(shell):
        pytest.skip(f"needs {shell}")
    assert main(["completion", shell]) == 0
    (tmp_path / "script").write_text(capsys.readouterr().out)
    return os.environ | {"HOME": str(tmp_path), "TERM": "dumb"}


@pytest.mark.parametrize("shell", ASKING)
def test_in_bash_and_fish(shell, capsys, tmp_path):
    settings = write_script(shell, capsys, tmp_path)
    # Fish completes only commands that exist.
    start = "function ppl; end; " * (shell == "fish")
    for line, offered in IN_SHELLS.items():
        done = subprocess.run(
            [shell, "-c", start + ASKING[shell]], env=settings | {"LINE": line}, capture_output=True, text=True
        )
        assert not done.stderr and sorted(each.partition("\t")[0] for each in done.stdout.splitlines()) == offered


def test_in_zsh(capsys, tmp_path):
    settings = write_script("zsh", capsys, tmp_path)
    zsh = pytest.importorskip("pexpect").spawn("zsh", ["-f"], env=settings, encoding="utf-8", timeout=60)
    zsh.sendline('autoload compinit; compinit -u -D; source ./script; ppl() { echo "<$@[-1]>" }; echo $((6 * 7))')
    zsh.expect("42")
    for line, offered in IN_SHELLS.items():
        # Each of several is reached by one more letter.
        for word in offered:
            zsh.sendline(line + word[3:4] * (len(offered) > 1) + "\t")
            zsh.expect_exact(f"<{word}>")
    zsh.close(force=True)
