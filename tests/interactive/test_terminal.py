"""The REPL in a real pseudo-terminal, read through a terminal emulator."""

import os
import sys
import time

import pytest

from ppl.cache import cache_folder

pexpect, pyte = pytest.importorskip("pexpect"), pytest.importorskip("pyte")
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")

UP, CTRL_C, CTRL_D, CTRL_U = "\x1b[A", "\x03", "\x04", "\x15"
PATIENCE = 120


class Terminal:
    def __init__(self, folder, cache):
        self.screen = pyte.Screen(100, 100)
        settings = os.environ | {"TERM": "xterm", "PPL_CACHE_DIR": str(cache), "NO_COLOR": ""}
        self.process = pexpect.spawn(sys.executable, ["-m", "ppl"], cwd=folder, env=settings, dimensions=(100, 100))
        self.process.delaybeforesend = None
        self.stream = pyte.ByteStream(self.screen)
        self.type("", "ppl>")

    @property
    def text(self):
        return "\n".join(line.rstrip() for line in self.screen.display).rstrip()

    def type(self, keys, ending):
        """Wait until the screen ends so."""
        self.process.send(keys)
        deadline = time.monotonic() + PATIENCE
        while not self.text.endswith(ending):
            assert time.monotonic() < deadline, self.text
            try:
                self.stream.feed(self.process.read_nonblocking(1 << 16, timeout=1))
            except pexpect.TIMEOUT:
                continue

    def enter(self, line, reply=None):
        self.type(line + "\r", f"{line if reply is None else reply}\nppl>")

    def colour_of(self, word):
        row = max(at for at, line in enumerate(self.screen.display) if word in line)
        return self.screen.buffer[row][self.screen.display[row].index(word)].fg


@pytest.fixture
def start(tmp_path):
    opened = []

    def one(cache=tmp_path / "cache"):
        opened.append(Terminal(tmp_path, cache))
        return opened[-1]

    yield one
    for each in opened:
        each.process.close(force=True)


def test_a_lesson(start, tmp_path):
    terminal = start()
    terminal.type('node Sky: {sun, "heavy rain"} ~ Categ\t', "Categorical(")
    terminal.enter("[0.75, 0.25])")
    assert len({terminal.colour_of(word) for word in ("node", "Sky", "Categorical", "0.75", "heavy")}) == 5

    terminal.type("node Wet ~ Bernoulli(match Sk\t", "match Sky")
    terminal.enter(" {\rsun -> 0.2\r_ -> 0.6\r})", "...    sun -> 0.2\n...    _ -> 0.6\n...  })")
    terminal.type('P(Wet = true | Sky = "h\t', '"heavy rain"')
    terminal.enter(")", "= 0.6000\nexact, by enumerate; log evidence -1.38629")

    terminal.enter("node Wet ~ Bernoulli(0.5\r\r", "help: add `)`")
    terminal.type("let half = written" + CTRL_C, "written\nppl>")
    terminal.type(UP, "written\nppl> let half = written")
    terminal.type(
        CTRL_U + ":edit Wet\r", "edit node Wet ~ Bernoulli(match Sky {\n...    sun -> 0.2\n...    _ -> 0.6\n...  })"
    )
    terminal.enter("\x7f / 2)", "} / 2)")
    terminal.enter("P(Wet = true)", "= 0.1500\nexact, by enumerate; log evidence 0")

    # Reading a pipe lasts until it is interrupted.
    os.mkfifo(tmp_path / "slow.json")
    terminal.process.send(":data slow.json\r")
    with open(tmp_path / "slow.json", "w"):
        # A signal that came just before the read began would not end it.
        time.sleep(0.2)
        terminal.type(CTRL_C, "interrupted; nothing is lost\nppl>")
    terminal.enter(":undo", "...")
    terminal.enter("P(Wet = true)", "= 0.3000\nexact, by enumerate; log evidence 0")

    terminal.enter('node e: {"\\u001b[2J", "<script>"} ~ Categorical([1, 0])')
    terminal.enter("e", '"<script>"   0.0000\nexact, by enumerate; log evidence 0')
    assert terminal.text.startswith("ppl ") and '"\\u001b[2J"  1.0000  ████' in terminal.text

    terminal.process.send(CTRL_D)
    terminal.process.expect(pexpect.EOF, timeout=PATIENCE)
    assert terminal.process.wait() == 0
    assert "sun -> 0.2" in (tmp_path / "cache/unsaved.pgm").read_text()
    assert (tmp_path / "cache/history").stat().st_mode & 0o077 == 0

    later = start()
    later.enter(":load cache/unsaved.pgm", "loaded 3 variables: Sky, Wet, e")
    later.type("\x12heavy", "heavy")
    later.type("\r", 'ppl> P(Wet = true | Sky = "heavy rain")')


@pytest.mark.slow
def test_a_sampler_is_interrupted_and_runs_again(start, tmp_path):
    (tmp_path / "cache").mkdir()
    for kept in cache_folder().glob("*"):
        if kept.name not in ("history", "unsaved.pgm"):
            (tmp_path / "cache" / kept.name).symlink_to(kept)
    terminal = start()
    terminal.enter(":load pumps", "queries")
    terminal.enter(":method gibbs warmup=1000000000 draws=10", "draws=10")
    terminal.type("P(alpha)\r", "%")
    terminal.type(CTRL_C, "interrupted; nothing is lost\nppl>")
    terminal.enter(":method gibbs seed=1", "method: gibbs seed=1")
    terminal.enter("P(alpha)", "; converged\ngiven the sample data")
