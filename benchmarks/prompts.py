"""Typing at a prompt_toolkit prompt through a pseudo-terminal, and timing the replies."""

import os
import tempfile
import time

import pexpect

# The line editor turns bracketed paste on as it starts each prompt, and off as it takes a line.
READY, TAKEN = "\x1b[?2004h", "\x1b[?2004l"
# Nobody presses Enter sooner after typing.
TYPING = 0.1


class Prompt:
    """`wait` is the seconds until the first prompt."""

    def __init__(self, command, *arguments):
        self._home, started = tempfile.TemporaryDirectory(), time.perf_counter()
        settings = os.environ | {"TERM": "xterm", "IPYTHONDIR": self._home.name, "PROMPT_TOOLKIT_NO_CPR": "1"}
        self._process = pexpect.spawn(command, list(arguments), 600, 1 << 16, env=settings, encoding="utf-8")
        self._process.delaybeforesend = self._process.delayafterread = None
        self._process.expect_exact(READY)
        self.wait = time.perf_counter() - started

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.close(force=True)
        self._home.cleanup()

    def enter(self, line):
        """The seconds from Enter until the next prompt."""
        self._process.send(line)
        self._process.expect(pexpect.TIMEOUT, timeout=TYPING)
        started = time.perf_counter()
        self._process.send("\r")
        self._process.expect_exact(TAKEN)
        self._process.expect_exact(READY)
        seconds = time.perf_counter() - started
        assert "error" not in self._process.before.lower(), self._process.before
        return seconds
