"""One data set as several smaller ones, along a plate.

Nothing here proves that the parts are independent. Whoever uses them compares their likelihood with the whole's.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.columns import objects
from ppl.data.domains import OpenDomain
from ppl.data.entries import Entry, Level
from ppl.data.sources import Overrides
from ppl.data.store import Store
from ppl.factors.timing import time_axis, uses_in
from ppl.ir.arrays import Axis, Domain
from ppl.ir.operations import Numbers
from ppl.questions.asking import Call
from ppl.workers import even_slices


def open_domains(store: Store, variables: Iterable[Variable]) -> Overrides:
    """Those that these variables run over or take values in, which every part must then lay out alike."""
    used = (domain for each in variables for domain in (each.domain, *(axis.domain for axis in each.axes)))
    names = (domain.name for domain in used if domain and domain.is_open and not domain.size.indices)
    return Overrides({name: store.open_domain(name) for name in names if name})


def _starts_with(axes: tuple[Axis, ...], plate: Domain) -> bool:
    return bool(axes) and axes[0].domain.same_as(plate)


def observed_plates(store: Store) -> list[Domain]:
    """The outermost plate of each node that the data has, that of the largest node first."""
    nodes = [node for node in store.program.nodes if node.axes and node.name in store.entries]
    return [node.axes[0].domain for node in sorted(nodes, key=lambda node: -store.count(node.axes))]


def nodes_within(store: Store, plates: list[Domain]) -> frozenset[str]:
    nodes = store.program.nodes
    return frozenset(node.name for node in nodes if any(_starts_with(node.axes, plate) for plate in plates))


def along_plate(store: Store, call: Call, count: int) -> list[dict[str, Any]]:
    """Up to `count` parts of the first of `observed_plates`, or none."""
    program, plates = store.program, observed_plates(store)
    if call.do or call.likelihood or call.conditions or not plates:
        return []
    plate, given = plates[0], [program.variables[name] for name in store.entries]
    sizes = [program.variable_of.get(array) for array in plate.size.arrays]
    counter = sizes[0] if len(sizes) == 1 and sizes[0] and not sizes[0].axes else None
    if not (plate.is_open or counter) or any(variable.role == "let" for variable in given):
        return []
    params = [each for each in program.variables.values() if each.role == "param"]
    series = time_axis(uses_in(program), lambda array: array.is_random)
    if series and series[1].domain.same_as(plate):
        return []
    if any(axis.domain.same_as(plate) for param in params for axis in param.axes):
        return []
    cut = {each.name: (each, _placed(store, each)) for each in given if _starts_with(each.axes, plate)}
    shared: dict[str, Any] = {name: entry for name, entry in store.entries.items() if name not in cut}
    shared |= open_domains(store, [*params, *given, *program.nodes])
    ragged = [program.domains[entry.name].size.value for entry, _ in store.hints if entry.name in program.domains]
    size, parts = store.count((Axis.along(plate),)), []
    for rows in even_slices(size, count):
        own: dict[str, Any] = {name: _entry(store, each, cells, rows) for name, (each, cells) in cut.items()}
        if plate.is_open:
            own[plate.name or ""] = OpenDomain(store.members(plate)[rows])
        elif counter:
            own[counter.name] = int(store.values(counter.stored)[0]) - size + rows.stop - rows.start
        for lengths in (each for each in ragged if len(each.axes) == 1 and _starts_with(each.axes, plate)):
            own[lengths.name] = store.values(lengths)[rows]
        parts.append(shared | own)
    return parts


def _placed(store: Store, variable: Variable) -> Numbers:
    cells = store.placed(store.entries[variable.name], variable)
    if not variable.domain:
        return cells
    members = store.members(variable.domain)
    if isinstance(members, range):
        return cells + members.start
    return np.asarray(objects([*members, None])[np.nan_to_num(cells, nan=len(members)).astype(np.intp)])


def _entry(store: Store, variable: Variable, cells: Numbers, rows: slice) -> Entry:
    first, stop, levels = rows.start, rows.stop, [Level(np.array([rows.stop - rows.start]))]
    for depth in range(2, len(variable.axes) + 1):
        starts = store.row_starts(variable.axes[:depth])[first : stop + 1]
        first, stop = starts[0], starts[-1]
        levels.append(Level(np.diff(starts)))
    return Entry(variable.name, cells[first:stop], nesting=tuple(levels))
