"""A sampler's options, checked."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from ppl.backends.options import whole_number
from ppl.errors import ModelError, did_you_mean

REWRITES = ("summing", "noncentring", "blocking", "collapsing", "statistics")
STEPS = ("nuts", "gibbs", "slice", "mh")
_CHOICES = {"scan": ("sequential", "random"), "block": ("auto", "zeros"), "metric": ("low-rank", "diagonal", "dense")}
_CHOICES |= {"checks": ("auto", "joint")}
_MOST = {"max_depth": 15, "chains": 10_000}


@dataclass(frozen=True)
class Settings:
    chains: int = 4
    warmup: int = 1000
    draws: int | None = None
    max_sweeps: int | None = None
    scan: str = "sequential"
    block: str = "auto"
    checks: str = "auto"
    metric: str = "low-rank"
    max_depth: int = 10
    target_accept: float | None = None
    # Names beside the steps that the user chose for them, and the rewrites that are turned off.
    steps: tuple[tuple[str, str], ...] = ()
    without: frozenset[str] = frozenset()

    @staticmethod
    def of(options: Mapping[str, Any]) -> Settings:
        given = {name: options[name] for name in Settings.__annotations__ if options.get(name) is not None}
        return Settings(**{name: _checked(name, value) for name, value in given.items()})

    @property
    def design(self) -> tuple[object, ...]:
        """What the choice of steps depends on."""
        return self.scan, self.block, self.metric, self.steps, self.without


def _one_of(value: Any, choices: tuple[str, ...], what: str) -> str:
    if not isinstance(value, str) or value not in choices:
        *firsts, last = (f'"{choice}"' for choice in choices)
        raise ModelError(
            f"{what} is {', '.join(firsts)} or {last}, not {value!r}", help=did_you_mean(str(value), choices)
        )
    return value


def _checked(name: str, value: Any) -> Any:
    if name in _CHOICES:
        return _one_of(value, _CHOICES[name], f"`{name}`")
    if name == "steps":
        if not isinstance(value, Mapping):
            raise ModelError("`steps` maps names to steps", help='as in {"sigma": "slice"}')
        return tuple((str(node), _one_of(step, STEPS, f"the step for `{node}`")) for node, step in value.items())
    if name == "without":
        listed = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
        return frozenset(_one_of(rewrite, REWRITES, "a rewrite") for rewrite in listed)
    if name == "target_accept":
        if not isinstance(value, Real) or not 0 < float(value) < 1:
            raise ModelError(f"`target_accept` must be a number between 0 and 1, not {value!r}")
        return float(value)
    value = whole_number({name: value}, name, least=int(name != "warmup"))
    if value > _MOST.get(name, value):
        raise ModelError(f"`{name}` is at most {_MOST[name]:,}, not {value}")
    return value
