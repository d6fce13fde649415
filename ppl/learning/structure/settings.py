"""The options of a method, checked."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ppl.backends.options import fraction, whole_number
from ppl.errors import ModelError, did_you_mean, listing
from ppl.learning.structure.scoring import SCORES
from ppl.learning.tables.smoothing import OPTIONS, Smoothing

_SHARED = (
    *("required", "forbidden", "tiers", "max_parents", "discrete", "continuous", "ignore", "weights"),
    *("bootstrap", "seed", "threads", "executor", *OPTIONS),
)
_SCORING, _TESTING = ("score", "prior_rows", "restarts"), ("test", "alpha", "max_given")
# Each method's own options.
METHODS = {
    "auto": _SCORING,
    "hill-climbing": (*_SCORING, "tabu"),
    "tabu": (*_SCORING, "tabu"),
    "pc": _TESTING,
    "grow-shrink": _TESTING,
    "chow-liu": ("root",),
    "tan": ("target", "root"),
    "treewidth": (*_SCORING, "treewidth"),
}
TESTS = ("auto", "g", "chi-square", "fisher-z")
_OTHER_NAMES = {"hc": "hill-climbing", "hill-climb": "hill-climbing", "pc-stable": "pc", "gs": "grow-shrink"}
_OTHER_NAMES |= {"bounded-treewidth": "treewidth", "g-test": "g"}
_KICKS, _TABU, _ALPHA, _WIDTH = 3, 30, 0.01, 2
_WEAKEST_PRIOR, _STRONGEST_PRIOR = 1e-6, 1e9


@dataclass(frozen=True)
class Settings:
    """`test` is a name, or the user's function."""

    method: str
    score: str
    prior_rows: float
    restarts: int
    tabu: int
    test: Any
    alpha: float
    max_given: int | None
    treewidth: int
    max_parents: int | None
    bootstrap: int
    seed: int
    threads: int | None
    smoothing: Smoothing

    @property
    def uses_tests(self) -> bool:
        return "test" in METHODS[self.method]

    @property
    def kind_of_all(self) -> str | None:
        """What the score or the test needs every column to be."""
        if self.score == "gaussian" or self.test == "fisher-z":
            return "continuous"
        return "discrete" if self.test in ("g", "chi-square") else None

    @staticmethod
    def of(method: Any, options: Mapping[str, Any]) -> Settings:
        method = _choice("method", method, tuple(METHODS))
        known = [*METHODS[method], *_SHARED]
        for option in sorted(options.keys() - known):
            if owners := [name for name, own in METHODS.items() if option in own]:
                raise ModelError(f"the method `{method}` has no option `{option}`", help=f"it is for {listing(owners)}")
            cure = did_you_mean(option, known, f"the options are {listing(known, 20)}")
            raise ModelError(f"there is no option `{option}`", help=cure)
        if method == "tan" and "target" not in options:
            raise ModelError("the method `tan` needs a `target`", help="name the column that is to be predicted")

        def count(name: str, default: int, least: int = 0) -> int:
            return default if (given := whole_number(options, name, least)) is None else given

        by_orders, test = method in ("auto", "treewidth"), options.get("test", "auto")
        score = _choice("score", options.get("score", "auto" if by_orders else "bic"), SCORES)
        prior_rows = options.get("prior_rows", 1.0)
        if "prior_rows" in options and score != "bdeu":
            raise ModelError("`prior_rows` is for the score `bdeu`")
        if not isinstance(prior_rows, Real) or not _WEAKEST_PRIOR <= float(prior_rows) <= _STRONGEST_PRIOR:
            raise ModelError(
                f"`prior_rows` must be a number from {_WEAKEST_PRIOR:g} to {_STRONGEST_PRIOR:g}, not {prior_rows!r}"
            )
        if callable(test) and options.get("bootstrap"):
            raise ModelError("`bootstrap` draws rows, which a `test` of your own would not see")
        if "executor" in options and not options.get("bootstrap"):
            raise ModelError("only the `bootstrap` of a structure search can use an `executor`", help="leave it out")
        return Settings(
            method=method,
            score=score,
            prior_rows=float(prior_rows),
            restarts=count("restarts", _KICKS * by_orders),
            tabu=count("tabu", _TABU * (method == "tabu")),
            test=test if callable(test) else _choice("test", test, TESTS),
            alpha=fraction(options, "alpha", _ALPHA),
            max_given=whole_number(options, "max_given", least=0),
            treewidth=count("treewidth", _WIDTH, least=1),
            max_parents=whole_number(options, "max_parents", least=0),
            bootstrap=count("bootstrap", 0),
            seed=count("seed", 0) % (1 << 63),
            threads=whole_number(options, "threads"),
            smoothing=Smoothing.of(options),
        )


def _choice(option: str, given: Any, choices: tuple[str, ...]) -> str:
    name = str(given).lower().replace("_", "-")
    name = _OTHER_NAMES.get(name, name)
    if name not in choices:
        raise ModelError(f"there is no {option} `{given}`", help=did_you_mean(name, choices, f"use {listing(choices)}"))
    return name
