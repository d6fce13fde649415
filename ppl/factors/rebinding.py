"""Binding data that differs from the last call's only in the values of observed nodes.

On a short series, binding from scratch takes longer than the inference does.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data.derived import refuse_cycles
from ppl.data.entries import entry_of
from ppl.data.reuse import Settled
from ppl.factors.checks import verify
from ppl.factors.graph import FactorGraph

# Larger data gains nothing, and should not be kept alive.
_MOST_CELLS = 1 << 16


def _outline(program: Program, data: Any) -> Hashable | None:
    """All that `data` says but for the values that may change; None unless it is a dict of small numeric arrays."""
    if type(data) is not dict:
        return None
    found, variables = list[Hashable](), program.variables
    for name, value in data.items():
        if type(value) is list and len(value) <= _MOST_CELLS and set(map(type, value)) == {float}:
            value = np.array(value)
        if name in variables and variables[name].role == "let":
            return None
        if type(value) in (int, float) and (name in variables or name in program.domains):
            found.append((name, repr(value)))
        elif type(value) is not np.ndarray or value.dtype.kind not in "biuf" or value.size > _MOST_CELLS:
            return None
        elif name in variables:
            found.append((name, (value.shape, value.dtype, _may_change(variables[name]) or value.tobytes())))
        else:
            return None
    return tuple(found)


def _may_change(variable: Variable) -> bool:
    """The values of a node in an open domain say what its members are."""
    domain = variable.domain
    return variable.role == "node" and bool(variable.axes) and not (domain and domain.is_open)


def bound_again(program: Program, data: Any, bind: Callable[[], FactorGraph]) -> FactorGraph:
    """`bind()`, which must add no evidence to `data`; or the same graph by a shorter way."""
    outline = _outline(program, data)
    last: tuple[Hashable, _Bound | None] = program.memo.get("last bound", (None, None))
    if outline is not None and outline == last[0] and last[1]:
        return last[1].again(data)
    graph = bind()
    is_kept = outline is not None and outline == last[0] and _suits(graph)
    program.memo["last bound"] = outline, _Bound(graph, data) if is_kept else None
    return graph


def _suits(graph: FactorGraph) -> bool:
    """Whether the model's own checks are all that new values could break."""
    store, program, body = graph.store, graph.program, graph.program.body
    if graph.prior or body.literals or body.observations or body.interventions:
        return False
    if any(node.law and node.law.is_censored for node in program.nodes):
        return False
    inputs = (each.stored for each in program.variables.values() if each.role in ("data", "param"))
    return not any(store.hidden(array).any() for array in inputs)


class _Bound:
    """A graph as it was just after binding."""

    def __init__(self, graph: FactorGraph, data: dict[str, Any]) -> None:
        store, program = graph.store, graph.program
        self._graph, self._store = graph, copy(store)
        self._nodes = [node for node in program.nodes if node.name in data and _may_change(node)]
        # The caller may write to its arrays later.
        self._store.entries = {name: replace(entry, cells=entry.cells.copy()) for name, entry in store.entries.items()}
        self._gaps = [store.hidden(node.stored).tobytes() for node in self._nodes]
        changing = {node.stored for node in self._nodes}
        keys = [(what, node.stored) for node in program.nodes for what in ("values", "hidden", "forced")]
        keys = [key for key in keys if key[0] != "values" or key[1] not in changing]
        self._with_gaps = Settled(store, keys)
        self._without_gaps = Settled(store, [key for key in keys if key[0] != "hidden" or key[1] not in changing])

    def again(self, data: dict[str, Any]) -> FactorGraph:
        store, program = copy(self._store), self._graph.program
        store.entries, store.observed = dict(store.entries), dict(store.observed)
        self._without_gaps.lend(store)
        placed = []
        for node in self._nodes:
            store.entries[node.name] = entry = entry_of(node.name, data[node.name], len(node.axes))
            placed.append(store.placed(entry, node))
        is_alike = [np.isnan(values).tobytes() for values in placed] == self._gaps
        (self._with_gaps if is_alike else self._without_gaps).start(
            store, {("values", node.stored): values for node, values in zip(self._nodes, placed)}
        )
        for check in program.body.checks:
            verify(store, check)
        for group in program.recursive_groups:
            refuse_cycles(store, group)
        return FactorGraph(store, self._graph.factors, self._graph.memo)
