"""The estimator for a network's tables: counts, or EM where something is missing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from ppl.compiler.branches import MOST_CASES
from ppl.compiler.program import Variable
from ppl.data.store import Store
from ppl.errors import Intractable, ModelError, counted, listing
from ppl.factors.graph import FactorGraph
from ppl.ir import tree
from ppl.ir.operations import Numbers
from ppl.learning.em.strides import Strides, stride_on
from ppl.learning.params import params_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Step, Values
from ppl.learning.tables import smoothing
from ppl.learning.tables.families import Family, add_family, blank_families, written_families, written_numbers
from ppl.learning.tables.layout import Tables, finite_graph, has_finite_columns, placeholders, question_of
from ppl.learning.tables.smoothing import Smoothing, normalised
from ppl.learning.tables.tally import Tally, budget_of, require_possible
from ppl.learning.tables.writing import with_tables
from ppl.networks.structure import NO_CHILD, joined, starts_of
from ppl.questions.asking import Question

_RESTARTS = 10
# EM takes long to raise a probability from near 0.
_START_COUNT = 0.5
# No start is 0, which EM could never leave.
_LEAST_START = 1e-9


def estimator(job: Job) -> Estimator | None:
    """For the `Table(...)` nodes of a model with no other `param`; or, if it has none at all, its written tables."""
    statements, program = job.compilations.statements, job.compilations.plain.program
    if not all(factor.owner for factor in program.body.factors) or not has_finite_columns(job.cases):
        return None
    params = set(params_of(program))
    families = blank_families(statements, program)
    if not params and job.cases:
        families = written_families(statements, program)
    if not families or not params <= {family.param for family in families}:
        return None
    if job.call.method not in ("auto", "junction-tree"):
        if params:
            return None
        raise ModelError(f"written tables are fitted on the junction tree, not by `{job.call.method}`")
    store = job.compilations.store_for(job.call)
    blank = [each.param for each in families if not each.is_written and each.param.name not in store.entries]
    question = question_of(job, placeholders(store, {param: _uniform(param, store) for param in blank}))
    graph = finite_graph(question, job.cases)
    given = {family.param.name for family in families if family.param.name in store.entries}
    return NetworkEstimator(job, question, graph, families, given) if graph else None


def _uniform(param: Variable, store: Store) -> Numbers:
    if (cells := math.prod(shape := store.shape(param.axes))) > MOST_CASES:
        message = f"this table would have {cells:,} entries; the limit is {MOST_CASES:,}"
        raise Intractable(message, param.span, "give it fewer parents, or group their values")
    return np.full(cells, 1 / max(1, shape[-1]))


class NetworkEstimator(Estimator):
    """It works on the cells of all its tables in one flat array."""

    options = (*smoothing.OPTIONS, "max_memory")

    def __init__(self, job: Job, question: Question, graph: FactorGraph, families: list[Family], given: set[str]):
        self._job, self._graph, self._smoothing = job, graph, Smoothing.of(job.call.options)
        program, self.store = graph.program, graph.store
        if program is not job.compilations.plain.program:
            raise ModelError("tables cannot be fitted under an intervention on a `let`", help="intervene on nodes")
        self._families, self.params = families, [family.param for family in families]
        self._shapes = [self.store.shape(param.axes) for param in self.params]
        self._cells = np.array([math.prod(shape) for shape in self._shapes])
        self._starts, widths = starts_of(self._cells), np.array([shape[-1] for shape in self._shapes])
        self._widths = widths.repeat(self._cells // widths)
        self._added = np.array([self._smoothing.added(cells) for cells in self._cells.tolist()]).repeat(self._cells)
        learned = {family.factor for family in families}
        tables = Tables(graph, [factor for factor in graph.factors if factor not in learned])
        parts = zip(families, self._cells.tolist(), self._starts)
        self._cell_of = joined([add_family(tables, family, cells) + start for family, cells, start in parts])
        observed, structure = tables.observe(question, job.cases, self.store), tables.structure()
        self._logs, self._tally = tables.logs(), Tally(structure, observed, job.weights, budget_of(question))
        self._is_learned = np.isnan(self._logs)
        reads_hidden = structure.reads(self._tally.is_hidden)
        is_seen = (structure.child == NO_CHILD) | ~self._tally.is_hidden[structure.child]
        self._has_latents = bool((reads_hidden & is_seen).any())
        self._reads_hidden = self._sums(self._gathered(reads_hidden.repeat(structure.cells))) > 0
        self._stated = self._stated_numbers(given)
        self._uniform = normalised(np.zeros(self._starts[-1]), self._widths)
        self._fallback = self._flat(self._split(self._uniform) | self._stated)
        self.method = "counts" if self._tally.is_complete else "EM"
        self.restarts = _RESTARTS if self._has_latents else 1

    def _stated_numbers(self, given: set[str]) -> Values:
        return {
            each.param.name: written_numbers(self._graph, each, shape)
            if each.is_written
            else self.store.values(each.param.stored)
            for each, shape in zip(self._families, self._shapes)
            if each.is_written or each.param.name in given
        }

    def _split(self, flat: Numbers) -> Values:
        return dict(zip((param.name for param in self.params), np.split(flat, self._starts[1:-1])))

    def _flat(self, values: Values) -> Numbers:
        return np.concatenate([values[param.name] for param in self.params])

    def _gathered(self, counts: Numbers) -> Numbers:
        """From the network's cells to the tables' own."""
        return np.bincount(self._cell_of, counts[self._is_learned], self._starts[-1])

    def _sums(self, flat: Numbers) -> Numbers:
        return np.add.reduceat(flat, self._starts[:-1])

    def given(self) -> Values:
        """Numbers that treat a hidden node's values alike are a saddle, and so no start."""
        rows = [
            self._stated[param.name].reshape(-1, shape[-1])
            for param, shape, reads_hidden in zip(self.params, self._shapes, self._reads_hidden)
            if reads_hidden and param.name in self._stated and len(shape) > 1
        ]
        are_alike = bool(rows) and all((each == each[0]).all() for each in rows)
        return self._stated if self._has_latents and not are_alike else {}

    def start(self, given: Values, rng: np.random.Generator) -> Values:
        counts = self._gathered(self._tally.seen()) + self._added
        if self._tally.is_complete:
            return self._split(normalised(counts, self._widths))
        counts += _START_COUNT * self._tally.mean_weight
        if self._has_latents:
            drawn = self._flat(self._split(rng.gamma(2, size=counts.size)) | given)
            counts = np.where(self._reads_hidden.repeat(self._cells), drawn, counts)
        return self._split(normalised(np.maximum(normalised(counts, self._widths), _LEAST_START), self._widths))

    def form(self) -> Any:
        return [param.name for param in self.params], self._shapes

    def expected(self, own: Numbers, must_be_possible: bool) -> tuple[float, Numbers]:
        """The log likelihood and the expected counts, given the logs of the tables' cells."""
        logs = self._logs.copy()
        logs[self._is_learned] = own[self._cell_of]
        log_likelihood, found = self._tally.expected(logs)
        if must_be_possible:
            require_possible(self._tally, log_likelihood, logs, self._job)
        return log_likelihood, self._gathered(found)

    def run(self, start: Values, limits: Limits) -> Run:
        counts = np.zeros(0)
        if self._shards and limits.max_iter and not (cells := self._flat(start)).all():
            # What the first partition never shows may well be in another.
            start = self._split(normalised(np.maximum(cells, _LEAST_START), self._widths))

        def step(values: Values) -> Step:
            nonlocal counts
            cells = self._flat(values)
            own, is_first = np.log(cells, out=np.full(cells.size, -np.inf), where=cells > 0), not counts.size
            if self._shards:
                totals, parts = zip(*self._shards.each(NetworkEstimator.expected, own, is_first))
                log_likelihood, counts = sum(totals), np.sum(parts, axis=0)
            else:
                log_likelihood, counts = self.expected(own, is_first)
            has_data = (self._sums(counts) > 0).repeat(self._cells)
            log_prior = float(self._added @ np.where(has_data & (self._added > 0), own, 0))
            following = np.where(has_data, normalised(counts + self._added, self._widths), self._fallback)
            return Step(log_likelihood, log_likelihood + log_prior, self._split(following))

        limits = limits._replace(tol=limits.tol * min(1, self._tally.mean_weight))
        found = stride_on(step, start, Strides(self.params, self.store), limits)
        cells = self._flat(found.values)
        cells = np.where((self._sums(counts) > 0).repeat(self._cells), cells, self._fallback)
        return found._replace(values=self._split(cells), notes=list(self._notes(counts)))

    def _notes(self, counts: Numbers) -> Iterator[str]:
        yield f"The tables have {self._smoothing}."
        has_data = self._sums(counts) > 0
        if not has_data.all():
            nodes = listing(family.node for family, has in zip(self._families, has_data) if not has)
            yield f"The data says nothing about the table of {nodes}, which is left as it was given, or else uniform."
        firsts = self._widths.cumsum() - self._widths
        unseen = firsts[(np.add.reduceat(counts, firsts) == 0) & has_data.repeat(self._cells)[firsts]]
        if unseen.size:
            at = int(self._starts.searchsorted(unseen[0], side="right")) - 1
            family, width = self._families[at], self._shapes[at][-1]
            case = self.store.element_name("p", family.param.axes[:-1], (unseen[0] - self._starts[at]) // width)[1:]
            rows = f"{counted(unseen.size, 'row')} of the tables"
            yield f"With no data, {rows} stayed uniform; the first is that of {family.node} at {case}."
        for family in self._families:
            labels = () if family.is_written else self.store.members(family.param.axes[-1].domain)
            words = [label.casefold() for label in labels if isinstance(label, str)]
            if len(set(words)) < len(words) and family.param.axes[-1].domain.is_open:
                yield f"Some values of {family.node} differ only in letter case; to merge them, give it a type."
        learned = {family.node for family in self._families}
        kept = [node for node in self.store.program.nodes if node.law and node not in learned]
        if kept and self._families[0].is_written:
            yield f"The distribution of {listing(kept)} is no table of plain numbers, so it was not fitted."

    def statements(self, values: Values) -> tuple[tree.Statement, ...]:
        return with_tables(self._job.compilations.statements, self._families, values, self.store)
