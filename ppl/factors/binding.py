"""A program, its data and its evidence to a checked factor graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from ppl.compiler.evidence import let_evidence, soft_evidence, varies_continuously
from ppl.compiler.program import Check, Factor, Fragment, Program, Variable
from ppl.data.derived import derive_fixed, refuse_cycles
from ppl.data.entries import entry_of
from ppl.data.sources import Supplied
from ppl.data.store import Store
from ppl.distributions.laws import Censored
from ppl.errors import DataError, ModelError
from ppl.factors.checks import refuse_gaps, verify
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Fact, Given
from ppl.ir.operations import Numbers

_REMEMBERED_QUESTIONS = 32


class Evidence(NamedTuple):
    """What a call adds to its data. The mappings are by the names of whole variables."""

    fragments: tuple[Fragment, ...] = ()
    do: Mapping[str, Any] = {}
    likelihood: Mapping[str, Any] = {}


def bind(supplied: Supplied, evidence: Evidence, may_be_impossible: bool = False) -> FactorGraph:
    """Unless `may_be_impossible`, an observed value that its distribution cannot give is an error."""
    program, store = supplied.program, Store(supplied, derive_fixed)
    fragments = (program.body, *evidence.fragments)
    literals = [literal for fragment in fragments for literal in fragment.literals]
    extra_entries = [entry_of(name, value, len(program.variables[name].axes)) for name, value in literals]
    for entry in extra_entries:
        if (
            store.entries.setdefault(entry.name, entry) is not entry
            and program.variables[entry.name].default is not None
        ):
            store.entries[entry.name] = supplied.entries.get(entry.name, entry)
    checks = [
        check for fragment in fragments for check in fragment.checks if not (check.observed and may_be_impossible)
    ]
    for variable in program.variables.values():
        if variable.role in ("data", "param") and not variable.axes:
            store.values(variable.stored)
    # Sizes come first, since the data is laid out by them.
    for check in checks:
        if (
            not check.axes
            and not check.observed
            and not check.holds.is_random
            and not check.guard.is_random
            and not _reads_gap(store, check)
        ):
            verify(store, check)
    added: dict[Factor, None] = {}
    for entry in [
        *store.entries.values(),
        *(entry for entry in extra_entries if store.entries[entry.name] is not entry),
    ]:
        variable = program.variables[entry.name]
        if variable.role in ("node", "let"):
            _observe(store, variable, store.placed(entry, variable), added)
    for fragment in fragments:
        for setting in fragment.observations:
            _observe(store, setting.variable, store.values_set_by(setting), added)
        for setting in fragment.interventions:
            _force(store, setting.variable, store.values_set_by(setting))
    for name, value in evidence.do.items():
        variable = program.variables[name]
        _force(store, variable, store.placed(entry_of(name, value, len(variable.axes)), variable))
    for name, value in evidence.likelihood.items():
        weights, factor = _once(program, soft_evidence, program.variables[name])
        store.observe(weights, weights.stored, store.placed(entry_of(name, value, len(weights.axes)), weights))
        added[factor] = None
    extra = (*(factor for fragment in evidence.fragments for factor in fragment.factors), *added)
    graph = FactorGraph(store, (*program.body.factors, *extra), _memo_for(program, extra))
    _require_observations(store)
    lets = [variable.value for variable in program.variables.values() if variable.role == "let"]
    refuse_gaps(store, [(used.axes, used.term) for used in (*graph.factors, *lets)])
    for check in checks:
        verify(store, check)
    for group in program.recursive_groups:
        refuse_cycles(store, group)
    return graph


def _reads_gap(store: Store, check: Check) -> bool:
    """Whether it might fail only because an input is missing, which has a better message."""
    arrays = check.holds.arrays | check.guard.arrays
    return any(array.is_derived or (isinstance(array.source, Given) and store.hidden(array).any()) for array in arrays)


def _once(program: Program, make: Any, variable: Variable) -> Any:
    """The same arrays and factors for every call, so that what was compiled for them is found again."""
    if (make, variable) not in program.memo:
        program.memo[make, variable] = make(variable)
    return program.memo[make, variable]


def _memo_for(program: Program, extra: tuple[Factor, ...]) -> dict[Any, Any]:
    recent = program.memo.setdefault("graphs", {})
    memo = recent[extra] = recent.pop(extra, {})
    for stale in list(recent)[:-_REMEMBERED_QUESTIONS]:
        recent.pop(stale, None)
    return memo  # type: ignore[no-any-return]


def _observe(store: Store, variable: Variable, values: Numbers, added: dict[Factor, None]) -> None:
    if variable.role == "node":
        store.observe(variable, variable.stored, values)
        return
    array, factor = _once(store.program, let_evidence, variable)
    if varies_continuously(variable.value.term):
        cure = f"make {variable} a node with a little noise, or observe what it is made from"
        raise DataError(f"{variable} is a continuous `let`, so it cannot be observed", variable.span, cure)
    store.observe(variable, array, values)
    added[factor] = None


def _force(store: Store, variable: Variable, values: Numbers) -> None:
    if variable.role not in ("node", "let"):
        raise ModelError(f"{variable} is an input, so there is nothing to intervene on", help="set it in the data")
    array = variable.stored if variable.role == "node" else store.program.forced[variable.name]
    if variable.role == "node" and not variable.domain:
        low, high = array.bounds
        for address in np.flatnonzero((values < low) | (values > high))[:1]:
            name = store.element_name(variable.name, variable.axes, address)
            raise DataError(f"`{name}` cannot be set to {values[address]:g}: its values lie from {low:g} to {high:g}")
    store.observe(variable, array, values, is_forced=True)


def _require_observations(store: Store) -> None:
    program = store.program
    for name, span in program.required.items():
        variable = program.variables[name]
        if name not in store.entries and (variable.role != "node" or store.hidden(variable.stored).all()):
            raise DataError(f"the model needs data for {variable}", span)
    for node in program.nodes:
        if node.law and any(isinstance(part, Censored) for part in node.law.parts()):
            gaps = np.flatnonzero(store.hidden(node.stored))
            if gaps.size and node.name in store.entries:
                message = f"`{store.element_name(node.name, node.axes, gaps[0])}` is missing, but {node} is censored"
                raise DataError(
                    message, node.span, "give a censored value as its bound, and leave out a case with no value"
                )


def check_without_data(program: Program) -> None:
    """Verify what the model's text alone settles."""
    store = Store(Supplied(program), derive_fixed)
    known: dict[Array, bool] = {}

    def is_settled(arrays: Iterable[Array]) -> bool:
        for array in arrays:
            if array not in known:
                known[array] = not isinstance(array.source, Given | Fact) and array not in program.forced.values()
                _, term = program.recipe(array)
                is_sized = all(is_settled(axis.size.arrays) for axis in array.axes)
                known[array] &= is_sized and (not array.is_derived or is_settled(term.arrays))
                law = program.factor_of[array].owner.law if array in program.factor_of else None  # type: ignore[union-attr]
                known[array] &= is_settled(array.domain.size.arrays) if array.domain else True
                known[array] &= not law or all(is_settled(end.arrays) for end in law.ends())
            if not known[array]:
                return False
        return True

    for check in program.body.checks:
        terms = [check.holds, check.guard, *(axis.size for axis in check.axes)]
        # An unknown that the data may yet observe could make a doubtful use harmless, but a finite one is tried whole.
        is_finite = all(array.domain for term in terms for array in term.arrays if array.is_random)
        shown = (getattr(item, "size", getattr(item, "term", item)) for item in check.shown)
        if not check.observed and is_finite and all(is_settled(term.arrays) for term in [*terms, *shown]):
            verify(store, check)
    for group in program.recursive_groups:
        if is_settled(group) and all(
            is_settled(a for a in program.recipe(array)[1].arrays if a.name) for array in group
        ):
            refuse_cycles(store, group)
