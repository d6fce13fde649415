"""One job's data as several smaller data sets, along the rows of its table or its outermost plate.

Nothing here proves that the parts are independent. Whoever uses them compares their likelihood with the whole's.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.columns import objects
from ppl.data.domains import OpenDomain
from ppl.data.entries import Entry, Level
from ppl.data.sources import Overrides, Supplied
from ppl.data.store import Store
from ppl.ir.arrays import Axis
from ppl.ir.operations import Numbers
from ppl.learning.protocol import Estimator, Job
from ppl.workers import even_slices


class Part(NamedTuple):
    data: list[Any]
    # A number for each row, or a column's name.
    weights: Any = None


def shared_domains(estimator: Estimator) -> Overrides:
    """Those that the parameters run over, which every part must lay out alike."""
    names = (axis.domain.name for param in estimator.params for axis in param.axes if axis.domain.is_open)
    return Overrides({name: estimator.store.open_domain(name) for name in names if name})


def parts_of(job: Job, estimator: Estimator, count: int) -> list[Part]:
    """Up to `count` of them, or none."""
    if job.cases is None:
        return [] if job.call.do or job.call.likelihood else _along_plate(job, estimator, count)
    cases, domains = job.cases, shared_domains(estimator)
    return [
        Part([*cases.shared, cases.table.select(rows), domains], None if job.weights is None else job.weights[rows])
        for rows in even_slices(len(cases), count)
    ]


def _along_plate(job: Job, estimator: Estimator, count: int) -> list[Part]:
    store, program = estimator.store, job.compilations.plain.program
    supplied, nodes = Supplied(program, job.call.data, job.call.ignore_unknown), program.nodes
    if supplied.elements or not nodes or not all(node.axes for node in nodes):
        return []
    outer = nodes[0].axes[0]

    def is_cut(axes: tuple[Axis, ...]) -> bool:
        return bool(axes) and axes[0].domain.same_as(outer.domain)

    sizes = [program.variable_of.get(array) for array in outer.size.arrays]
    counter = sizes[0] if len(sizes) == 1 and sizes[0] and not sizes[0].axes else None
    if not (outer.domain.is_open or counter) or not all(is_cut(node.axes) for node in nodes):
        return []
    if any(axis.domain.same_as(outer.domain) for param in estimator.params for axis in param.axes):
        return []
    given = [program.variables[name] for name in store.entries]
    cut = [variable for variable in given if is_cut(variable.axes)]
    if any(variable.role == "let" for variable in given):
        return []
    used = {axis.domain for each in [*given, *nodes] for axis in each.axes} | {each.domain for each in [*given, *nodes]}
    shared: dict[str, Any] = {each.name: store.entries[each.name] for each in given if each not in cut}
    shared |= shared_domains(estimator)
    for domain in used:
        if domain and domain.is_open and domain.name and not domain.size.indices:
            shared[domain.name] = store.open_domain(domain.name)
    size, parts = store.count((outer,)), []
    for rows in even_slices(size, count):
        own: dict[str, Any] = {each.name: _entry(store, each, rows) for each in cut}
        if outer.domain.is_open:
            own[outer.domain.name or ""] = OpenDomain(store.members(outer.domain)[rows])
        elif counter:
            own[counter.name] = int(store.values(counter.stored)[0]) - size + rows.stop - rows.start
        for name in supplied.domains:
            if len((lengths := program.domains[name].size.value).axes) == 1 and is_cut(lengths.axes):
                own[name] = store.values(lengths)[rows]
        parts.append(Part([shared | own]))
    return parts


def _entry(store: Store, variable: Variable, rows: slice) -> Entry:
    first, stop, levels = rows.start, rows.stop, [Level(np.array([rows.stop - rows.start]))]
    for depth in range(2, len(variable.axes) + 1):
        starts = store.row_starts(variable.axes[:depth])[first : stop + 1]
        first, stop = starts[0], starts[-1]
        levels.append(Level(np.diff(starts)))
    cells: Numbers = store.placed(store.entries[variable.name], variable)[first:stop]
    if variable.domain:
        members = store.members(variable.domain)
        cells = objects([*members, None])[np.nan_to_num(cells, nan=len(members)).astype(np.intp)]
    return Entry(variable.name, cells, nesting=tuple(levels))
