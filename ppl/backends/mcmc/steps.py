"""A step: a kernel, the sites that it updates, and the generated functions that it calls."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ppl.backends.mcmc.kernels import frame
from ppl.backends.mcmc.neighbours import Units
from ppl.backends.mcmc.settings import Settings
from ppl.compiler.program import Variable
from ppl.factors.graph import FactorGraph
from ppl.ir.evaluate import ranges
from ppl.ir.operations import LARGEST_INTEGER, Numbers
from ppl.native.kernel import Kernel
from ppl.native.statements import Function
from ppl.results.verdict import Fault

# A number, or what stands for an address once the code is compiled: a function, an array, or a record of these.
Field = int | Function | Numbers | list[Any]

_FARTHEST = 1e300
_LARGEST_LOG = 690.0


class Tuner:
    """What a step does in Python between runs of sweeps. It is made for one run, from the chains' memories."""

    # The longest run of sweeps that it can take note of, and its step's work beside what was planned.
    most_sweeps, effort = 1 << 62, 1.0
    # Whether no further round could mend its faults.
    is_spent = False

    def begin(self, warmup: int) -> list[int]:
        """The sweeps of a warm-up after which it is to `adapt`."""
        return []

    def adapt(self, done: int) -> None: ...

    def end_warmup(self) -> None: ...

    def note(self, thin: int) -> None:
        """After a run of sweeps, of which one in `thin` was kept."""

    def finish(self) -> tuple[dict[str, Numbers], list[Fault]]:
        """What it noted of each kept draw of this round, and what went wrong."""
        return {}, []


@dataclass
class Step:
    """`fields` are those of `frame`. The sizes are per site for `memory` and `work`, a rough count of operations."""

    description: str
    kernel: Kernel[Any]
    sites: int
    fields: dict[int, Field] = field(default_factory=dict)
    scratch: int = 16
    memory: int = 0
    work: float = 1
    # The node whose acceptance rate it counts.
    proposes_for: str | None = None
    # Whether no other step reads what it draws, so that it need run only for a draw that is kept. These come last.
    is_closing: bool = False
    tuner: Callable[[Sequence[Numbers], Settings], Tuner] | None = None


def scale_of(node: Variable) -> int:
    scales = {"positive": frame.LOGARITHM, "unit": frame.LOGIT, "simplex": frame.SHARE}
    return scales.get(node.support, frame.REAL if node.is_continuous else frame.INTEGER)


def coordinate_range(graph: FactorGraph, node: Variable) -> tuple[float, float]:
    """A site's coordinate lies from the first up to, but not at, the second."""
    if node.is_continuous:
        return -_FARTHEST, _LARGEST_LOG if node.support == "positive" else _FARTHEST
    low, high = graph.store.limits(node.stored)
    return max(low, -LARGEST_INTEGER), min(high + 1, LARGEST_INTEGER)


def step_for(
    units: Units, how: str, kernel: Kernel[Any], by_rows: bool = False, power: float = 1, **details: Any
) -> Step:
    """A step over a node's units. Unless it works `by_rows`, each element of a simplex is a site of its own."""
    offset, widths = units.layout.offsets[units.array], units.stop - units.first
    sites_in_unit = np.where(widths > 1, widths, 0) if units.is_row and not by_rows else np.ones_like(widths)
    fields: dict[int, Field] = {
        frame.ADDRESSES: offset + ranges(units.first, sites_in_unit),
        frame.UNITS: np.arange(widths.size).repeat(sites_in_unit),
        frame.ROWS: offset + np.column_stack([units.first, units.stop]) if units.is_row else 0,
        frame.SCALE: scale_of(units.node),
        frame.SETTINGS: np.array([*coordinate_range(units.graph, units.node), power], dtype=float),
        frame.REFRESHES: bool(units.refresh),
    }
    step = Step(f"{units.node}: {how}", kernel, int(sites_in_unit.sum()), fields | details.pop("fields"), **details)
    step.work *= 1 + units.work / max(1, widths.size)
    return step
