"""A program, its data and its evidence to a checked factor graph."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import numpy as np

from ppl.compiler.evidence import let_evidence, soft_evidence, varies_continuously
from ppl.compiler.program import Check, Factor, Fragment, Program, Tensor, Variable
from ppl.data.derived import any_in_piece, derive_fixed, refuse_cycles
from ppl.data.entries import Entry, entry_of
from ppl.data.parts import Part, assemble, by_variable
from ppl.data.reuse import recent
from ppl.data.sources import Supplied
from ppl.data.store import Store
from ppl.errors import DataError, Error, ModelError
from ppl.factors.checks import refuse_gaps, verify
from ppl.factors.graph import FactorGraph
from ppl.factors.prior import Prior
from ppl.garbage import without_collection
from ppl.ir.arrays import Array, Domain, Fact, Given, Memo
from ppl.ir.operations import Numbers

T = TypeVar("T")
_REMEMBERED_QUESTIONS = 32


class Evidence(NamedTuple):
    """What a call adds to its data."""

    fragments: Sequence[Fragment] = ()
    observed: Sequence[Part] = ()
    # Observations that replace the data's own.
    overrides: Sequence[Part] = ()
    do: Sequence[Part] = ()
    likelihood: Sequence[Part] = ()
    # The variables that need no data yet, even if the model requires it.
    awaited: Collection[str] = ()


def bind(
    supplied: Supplied,
    evidence: Evidence,
    may_be_impossible: bool = False,
    labelled: Mapping[Array, int] | None = None,
) -> FactorGraph:
    """Unless `may_be_impossible`, an observed value that its distribution cannot give is an error.

    `labelled` is more evidence, from the split of the data that the program's prior made.
    """
    program, prior = supplied.program, prior_of(supplied.program)
    if prior and not may_be_impossible and _adds_only_evidence(supplied, evidence):
        return _bind_evidence(Store(supplied, derive_fixed, labelled, prior.fixed), prior, evidence)
    store = Store(supplied, derive_fixed, labelled)
    return _bind_whole(store, (program.body, *evidence.fragments), evidence, may_be_impossible)


def prior_of(program: Program) -> Prior | None:
    """None unless the model's text settles every table, and the values of each node whatever is observed."""
    if "prior" not in program.memo:
        with program.lock, without_collection():
            program.memo["prior"] = program.memo.get("prior") or _bind_prior(program)
    prior: Prior | None = program.memo["prior"]
    return prior


def _bind_prior(program: Program) -> Prior | None:
    for node in program.nodes:
        law = node.law
        is_bounded = node.domain or (law and not node.is_continuous and not any(end.is_random for end in law.ends()))
        if not is_bounded or (law and law.is_censored):
            return None
    if any(domain.is_open or domain.size.indices for domain in program.domains.values()):
        return None
    store, body = Store(Supplied(program), derive_fixed), program.body
    try:
        _bind_whole(store, [Fragment(body.factors, body.checks)], Evidence(awaited=program.required))
    except Error:
        return None
    graph = FactorGraph(store, tuple(body.factors), program.memo.setdefault("prior memo", {}))
    if not all(node.domain or graph.is_finite(node) for node in program.nodes):
        return None
    return Prior(graph, [check for check in body.checks if check.observed or not verify(store, check)])


def _adds_only_evidence(supplied: Supplied, evidence: Evidence) -> bool:
    """Whether the inputs are the model's own, and no intervention can take a count beyond its usual values."""
    program = supplied.program
    if supplied.domains or any(program.variables[name].role in ("data", "param") for name in supplied.entries):
        return False
    forced = [setting.variable for fragment in evidence.fragments for setting in fragment.interventions]
    return not program.forced and all(node.domain for node in forced + [part.variable for part in evidence.do])


def _bind_evidence(store: Store, prior: Prior, evidence: Evidence) -> FactorGraph:
    fragments = (store.program.body, *evidence.fragments)
    repeats = _add_literals(store, fragments)
    _refuse_empty_interventions(evidence)
    graph = _with_factors(
        store, _set_evidence(store, [*store.entries.values(), *repeats], fragments, evidence), evidence, prior.graph
    )
    _require_observations(store, evidence.awaited)
    for fragment in evidence.fragments:
        if fragment.factors:
            refuse_gaps(store, [(factor.axes, factor.term) for factor in fragment.factors])
    for check in (*prior.doubtful, *(check for fragment in evidence.fragments for check in fragment.checks)):
        if not check.observed or check.observed in store.observed or check.observed in store.labelled:
            verify(store, check)
    return graph


def _bind_whole(
    store: Store,
    fragments: Sequence[Fragment],
    evidence: Evidence,
    may_be_impossible: bool = False,
) -> FactorGraph:
    program, repeats = store.program, _add_literals(store, fragments)
    _refuse_empty_interventions(evidence)
    for key, variable, addresses, given in evidence.do:
        if addresses is None and variable.axes:
            with _about("do"):
                store.hints.append((entry_of(key, given, len(variable.axes)), variable))
    # A `let` of inputs alone is worked out once, so it must be set before anything reads it.
    for variable in (program.variables[name] for name in program.forced):
        if not variable.value.term.is_random:
            _intervene(store, fragments, evidence, {variable}.__contains__)
    checks = [
        check for fragment in fragments for check in fragment.checks if not (check.observed and may_be_impossible)
    ]
    for variable in program.variables.values():
        if variable.role in ("data", "param") and not variable.axes:
            store.values(variable.stored)
    # Sizes come first, since the data is laid out by them.
    for check in checks:
        is_fixed = not (check.axes or check.observed or check.holds.is_random or check.guard.is_random)
        if is_fixed and not _reads_gap(store, check):
            verify(store, check)
    # In order, so that a long chain of them needs no deep recursion.
    for array in program.fixed_lets:
        store.values(array)
    graph = _with_factors(
        store, _set_evidence(store, [*store.entries.values(), *repeats], fragments, evidence), evidence
    )
    _require_observations(store, evidence.awaited)
    _size_nodes(store)
    _refuse_split_vectors(store)
    lets = [variable.value for variable in program.variables.values() if variable.role == "let"]
    refuse_gaps(
        store, [(f.axes, f.term) for f in graph.factors if not f.table] + [(value.axes, value.term) for value in lets]
    )
    for check in checks:
        verify(store, check)
    for group in program.recursive_groups:
        refuse_cycles(store, group)
    return graph


def _with_factors(
    store: Store, added: list[Factor], evidence: Evidence, prior: FactorGraph | None = None
) -> FactorGraph:
    program = store.program
    extra = (*(factor for fragment in evidence.fragments for factor in fragment.factors), *added)
    memo: Memo = recent(program.memo.setdefault("graphs", {}), extra, dict, _REMEMBERED_QUESTIONS)
    return FactorGraph(store, prior.factors + extra if prior else (*program.body.factors, *extra), memo, prior)


def _refuse_empty_interventions(evidence: Evidence) -> None:
    for part in evidence.do:
        if part.given is None:
            raise _sets_nothing(part.key)


def _add_literals(store: Store, fragments: Sequence[Fragment]) -> list[Entry]:
    """Values written in the model or a query count as data. Returns those for variables that already had some."""
    literals = (literal for fragment in fragments for literal in fragment.literals)
    entries = (entry_of(name, value, len(store.program.variables[name].axes)) for name, value in literals)
    return [entry for entry in entries if store.entries.setdefault(entry.name, entry) is not entry]


def _set_evidence(
    store: Store, entries: list[Entry], fragments: Sequence[Fragment], evidence: Evidence
) -> list[Factor]:
    """Returns the factors that observed `let`s and soft evidence add."""
    added: dict[Factor, None] = {}
    for entry in entries:
        variable = store.program.variables[entry.name]
        if variable.role in ("node", "let"):
            _observe(store, variable, store.placed(entry, variable), added)
    for variable, parts in by_variable(evidence.observed).items():
        _observe(store, variable, assemble(store, variable, parts), added)
    for variable, parts in by_variable(evidence.overrides).items():
        _observe(store, variable, assemble(store, variable, parts), added, replaces=True)
    for fragment in fragments:
        for setting in fragment.observations:
            _observe(store, setting.variable, store.values_set_by(setting), added)
    _intervene(store, fragments, evidence, lambda variable: variable.value.term.is_random)
    for variable, parts in by_variable(evidence.likelihood).items():
        weights, factor = _once(store.program, soft_evidence, variable)
        with _about("likelihood"):
            store.observe(weights, weights.stored, _whole_rows(store, weights, assemble(store, weights, parts)))
        added[factor] = None
    return list(added)


def _intervene(
    store: Store, fragments: Sequence[Fragment], evidence: Evidence, is_due: Callable[[Variable], bool]
) -> None:
    for fragment in fragments:
        for setting in fragment.interventions:
            if is_due(setting.variable):
                _force(store, setting.variable, store.values_set_by(setting))
    for variable, parts in by_variable(evidence.do).items():
        if is_due(variable):
            with _about("do"):
                values = assemble(store, variable, parts)
            if values.size and np.isnan(values).all():
                raise _sets_nothing(parts[0].key)
            _force(store, variable, values)


def _sets_nothing(key: str) -> DataError:
    return DataError(f"in `do`, `{key}` has no value", help="give the value to set it to, or leave it out")


@contextmanager
def _about(argument: str) -> Iterator[None]:
    try:
        yield
    except DataError as error:
        raise DataError(f"in `{argument}`, {error.message}", error.span, error.help) from None


def _whole_rows(store: Store, weights: Variable, values: Numbers) -> Numbers:
    """A weight that is left out could mean 0 or 1."""
    gaps = np.isnan(values).reshape(-1, max(1, store.count(weights.axes[-1:])))
    for address in np.flatnonzero(gaps & ~gaps.all(axis=1, keepdims=True))[:1]:
        name = store.element_name(weights.name, weights.axes, address)
        raise DataError(f"the weight `{name}` is missing", help="give a weight for every value")
    return values


def _reads_gap(store: Store, check: Check) -> bool:
    """Whether it might fail only because an input is missing, which has a better message."""
    arrays = check.holds.arrays | check.guard.arrays
    return any(array.is_derived or (isinstance(array.source, Given) and store.hidden(array).any()) for array in arrays)


def _once(program: Program, make: Callable[[Variable], T], variable: Variable) -> T:
    """The same arrays and factors for every call, so that what was compiled for them is found again."""
    if (make, variable) not in program.memo:
        program.memo[make, variable] = make(variable)
    made: T = program.memo[make, variable]
    return made


def _observe(
    store: Store, variable: Variable, values: Numbers, added: dict[Factor, None], replaces: bool = False
) -> None:
    if variable.role == "node":
        array = variable.stored
    elif varies_continuously(variable.value.term):
        cure = f"make {variable} a node with a little noise, or observe what it is made from"
        raise DataError(f"{variable} is a continuous `let`, so it cannot be observed", variable.span, cure)
    else:
        array, factor = _once(store.program, let_evidence, variable)
        added[factor] = None
    if replaces:
        store.retract(array, ~np.isnan(values))
    store.observe(variable, array, values)


def _force(store: Store, variable: Variable, values: Numbers) -> None:
    array = variable.stored if variable.role == "node" else store.program.forced[variable.name]
    store.observe(variable, array, values, is_forced=True)


def _refuse_split_vectors(store: Store) -> None:
    """An intervention cuts a node from its distribution, and part of a vector has none of its own to lose."""
    for node in store.program.nodes:
        if node.is_vector and (forced := store.forced(node.stored)).any():
            is_split = any_in_piece(store, node.stored, forced) & any_in_piece(store, node.stored, ~forced)
            for row in np.flatnonzero(is_split)[:1]:
                name = store.element_name(node.name, node.axes[: -node.rank], row)
                raise ModelError(f"`{name}` is drawn as one vector, so `do` must set all of it or none", node.span)


def _require_observations(store: Store, awaited: Collection[str]) -> None:
    program = store.program
    for name, span in program.required.items():
        variable = program.variables[name]
        if (
            name not in awaited
            and name not in store.entries
            and (variable.role != "node" or store.hidden(variable.stored).all())
        ):
            raise DataError(f"the model needs data for {variable}", span)


def _size_nodes(store: Store) -> None:
    """So that a fault in a domain, or a gap in a censored node, is found before any method is asked."""
    for node in store.program.nodes:
        store.count(node.axes)
        if node.law and node.law.is_censored:
            gaps = np.flatnonzero(store.hidden(node.stored))
            if gaps.size and node.name in store.entries:
                message = f"`{store.element_name(node.name, node.axes, gaps[0])}` is missing, but {node} is censored"
                raise DataError(
                    message, node.span, "give a censored value as its bound, and leave out a case with no value"
                )


def needs_no_data(program: Program) -> bool:
    """Whether the model's text gives every input, required observation and open domain."""
    variables = program.variables.values()
    written = {name for name, _ in program.body.literals} | {
        each.name for each in variables if each.default is not None
    }
    for variable in variables:
        source = variable.array.source if variable.array else None
        if isinstance(source, Given) and source.default is None and variable.name not in written:
            return False
    for name in tuple(written):
        variable = program.variables[name]
        domains = [variable.domain, *(axis.domain for axis in variable.axes)]
        written.update(domain.name for domain in domains if domain and domain.name)
    sizes = (array.source for domain in program.domains.values() for array in domain.size.arrays)
    return written >= {*program.required, *(source.domain for source in sizes if isinstance(source, Fact))}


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
                law = program.variable_of[array].law if array in program.factor_of else None
                known[array] &= is_settled(array.domain.size.arrays) if array.domain else True
                known[array] &= not law or all(is_settled(end.arrays) for end in law.ends())
            if not known[array]:
                return False
        return True

    for check in program.body.checks:
        terms = [check.holds, check.guard, *(axis.size for axis in check.axes)]
        # An unknown that the data may yet observe could make a doubtful use harmless, but a finite one is tried whole.
        is_finite = all(array.domain for term in terms for array in term.arrays if array.is_random)
        shown = (
            item.size if isinstance(item, Domain) else item.term if isinstance(item, Tensor) else item
            for item in check.shown
        )
        if not check.observed and is_finite and all(is_settled(term.arrays) for term in [*terms, *shown]):
            verify(store, check)
    for group in program.recursive_groups:
        if is_settled(group) and all(
            is_settled(a for a in program.recipe(array)[1].arrays if a.name) for array in group
        ):
            refuse_cycles(store, group)
