"""Which nodes are integrated out, and what the factors then become."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ppl.backends.mcmc.collapsed.tables import Table, table_of, with_markers, without_markers
from ppl.backends.mcmc.collapsed.tokens import Pair, Tokens, by_counts, pair_of, tabulated, tokens_of
from ppl.backends.mcmc.settings import Settings
from ppl.compiler.program import Factor, Variable
from ppl.factors.barren import without_barren
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Unknowns
from ppl.ir.intervals import Intervals
from ppl.ir.reads import reads_of
from ppl.ir.terms import Term, is_const, subterms

# With more labels than this, counting their draws pays even where nothing can be integrated out.
MANY_LABELS = 1000
# In draws that a label picks the rows for: too few to hold a chain in a mode, and enough to even if some are labelled.
_FEW_DRAWS, _VAST = 50, 20_000
# With more draws than this each, labels hardly move once they have settled.
_WORDY = 20
_FEWEST_GROUPS = 10
_MOST_COUNTS, _LONG_CHAIN = 256, 2000


@dataclass(frozen=True, eq=False)
class Restricted(FactorGraph):
    """A graph whose unknowns are those `held`, among which may be tables of counts."""

    held: Sequence[Variable] = ()

    @property
    def latents(self) -> list[Variable]:
        return list(self.held)


def restricted(graph: FactorGraph, factors: Sequence[Factor], held: Sequence[Variable]) -> FactorGraph:
    return Restricted(graph.store, tuple(factors), {}, None, graph.pruning, lambda: graph.dropped, held)


class Collapse:
    """The unknowns are the nodes of `tables`, the finite `labels`, and the continuous `rest`.

    `factors` are the graph's, without the priors of those nodes, and with their draws marked.
    """

    def __init__(self, graph: FactorGraph, kept: Sequence[str] = ()) -> None:
        self.graph, self.tables, self.tokens = graph, list[Table](), list[Tokens]()
        self.factors = [factor for factor in graph.factors if (cut := graph.inactive(factor)) is None or not cut.all()]
        self.labels = [node for node in graph.latents if not node.is_continuous]
        self._label_arrays = {node.stored for node in self.labels}
        self.hidden_behind = {array for factor in self.factors for array in graph.sources(factor.term)}
        for node in graph.latents:
            if node.name not in kept and node.stored not in self.hidden_behind:
                self._integrate(node)
        gone = [table.node for table in self.tables]
        self.rest = [node for node in graph.latents if node.is_continuous and node not in gone]
        # Factors that read tokens only through their counts, beside their forms that say so.
        self.outcomes: dict[Factor, tuple[Tokens, Factor]] = {}

    def _integrate(self, node: Variable) -> None:
        table, unknowns = table_of(self.graph, node), Unknowns(self.graph)
        if table is None or not table.cell.arrays.isdisjoint({*self._label_arrays, node.stored}):
            return

        def reads_only_labels(term: Term) -> bool:
            return all(array in self._label_arrays for array in term.arrays if unknowns.moves(array))

        marked = [
            with_markers(factor, table, reads_only_labels) if node.stored in factor.term.arrays else factor
            for factor in self.factors
            if factor.owner is not node
        ]
        if all(marked) and not any(node.stored in other.cell.arrays for other in self.tables):
            self.factors = [factor for factor in marked if factor]
            self.tables.append(table)

    def _draws_in(self, factor: Factor) -> bool:
        return any(table.counts in factor.term.arrays for table in self.tables)

    def find_tokens(self) -> None:
        graph, unknowns = self.graph, Unknowns(self.graph)
        for node in self.labels:
            pair = pair_of(node, self.factors)
            if pair is None or not pair.child.owner or graph.store.hidden(pair.child.owner.stored).all():
                continue
            is_mixed = len(pair.own.parents.indices) > 0 and not unknowns.is_known(pair.own.parents)
            is_counted = self._draws_in(pair.own) or self._draws_in(pair.child)
            if not (is_counted or (is_mixed and graph.store.count(node.axes) > MANY_LABELS)):
                continue
            made = {
                factor: tabulated(graph, pair, factor, self._label_arrays)
                for factor in (pair.own, pair.child)
                if not self._draws_in(factor)
            }
            if not all(made.values()):
                continue
            added = {factor: found for factor, found in made.items() if found}
            tables = [*self.tables, *(table for table, _ in added.values())]
            factors = [added[factor][1] if factor in added else factor for factor in self.factors]
            pair = Pair(node, *(added[factor][1] if factor in added else factor for factor in (pair.own, pair.child)))
            if tokens := tokens_of(graph, pair, tables, self.labels):
                self._adopt(tokens, tables, factors)

    def _adopt(self, tokens: Tokens, tables: list[Table], factors: list[Factor]) -> None:
        node, pair = tokens.pair.node, (tokens.pair.own, tokens.pair.child)
        others = [factor for factor in factors if node.stored in factor.term.arrays and factor not in pair]
        has_own_counts = sum(tokens.documents.counts in factor.term.arrays for factor in factors) == 1
        # A label that an intervention sets was never drawn, and so is not counted.
        has_own_counts &= not self.graph.store.forced(node.stored).any()
        counted = {
            factor: by_counts(factor, tokens) if has_own_counts and not self._draws_in(factor) else None
            for factor in others
        }
        if all(found and self._label_arrays.isdisjoint(found.term.arrays) for found in counted.values()):
            self.tables, self.factors = tables, factors
            self.tokens.append(tokens)
            self.outcomes |= {factor: (tokens, found) for factor, found in counted.items() if found}

    @property
    def others(self) -> list[Factor]:
        """All but the draws, with sums over tokens as sums over counts."""
        found = (
            self.outcomes[factor][1] if factor in self.outcomes else self.unmarked(factor) for factor in self.factors
        )
        return [factor for factor in found if not is_const(factor.term, 0)]

    def unmarked(self, factor: Factor) -> Factor:
        return (
            replace(factor, term=without_markers(factor.term, self.tables), memo={})
            if self._draws_in(factor)
            else factor
        )

    def _may_trap(self, factor: Factor) -> bool:
        """Whether zeros may tie two labels together, so that neither could move alone."""
        term = self.unmarked(factor).term
        reads = reads_of(term, self._label_arrays.__contains__)
        if len(reads) < 2 and not any(read.loops for read in reads):
            return False
        bounds = Intervals(self.graph.store.bounds)
        for part in subterms(term, lambda part: part.op not in ("load", "require")):
            if part.op == "const" and part.value == -np.inf:
                return True
            if part.op in ("log", "log1m", "require") and not self._label_arrays.isdisjoint(part.arrays):
                low, high = bounds(part.args[0])
                if not (high < 1 if part.op == "log1m" else low > 0):
                    return True
        return False

    @cached_property
    def pickers(self) -> list[Variable]:
        """The labels that pick among the rows of an unknown table, and so may find many ways to share them out."""
        unknowns = Unknowns(self.graph)
        tables = [table for table in self.tables if table.node or not unknowns.is_known(table.cell)]
        return [
            node
            for node in self.labels
            if any(
                node.stored in draw.address.arrays | draw.guard.arrays
                for factor in self.factors
                if factor.owner is not node or node.stored in factor.parents.arrays
                for table in tables
                for draw in table.draws_in(factor.term)
            )
        ]

    @property
    def is_sound(self) -> bool:
        """Whether every discrete unknown is a label that can move by itself."""
        parents = {array for node in self.rest for array in self.graph.program.parents_of(node.stored)}
        limits = {node: self.graph.store.limits(node.stored) for node in self.labels}
        if any(
            node.is_vector or not (node.domain or high - low < _MOST_COUNTS) for node, (low, high) in limits.items()
        ):
            return False
        return self._label_arrays.isdisjoint(parents | self.hidden_behind) and not any(
            map(self._may_trap, self.factors)
        )

    def _picked(self, node: Variable) -> float:
        """Roughly how many draws read it."""
        store = self.graph.store
        return max(
            store.count(factor.axes) * (store.count(table.axes[-1:]) if draw.loops else 1)
            for factor in self.factors
            for table in self.tables
            for draw in table.draws_in(factor.term)
            if node.stored in factor.term.arrays
        )

    def _is_shared_out(self, node: Variable) -> bool:
        """Whether it is like a token: drawn, with no example of its values, from the shares of one of many groups."""
        store, own = self.graph.store, [factor for factor in self.factors if factor.owner is node]
        tables = [table for table in self.tables for factor in own if table.counts in factor.term.arrays]
        has_groups = any(store.count(table.axes[:-1]) >= _FEWEST_GROUPS for table in tables)
        return any(node is each.pair.node for each in self.tokens) or (
            has_groups and bool(store.hidden(node.stored).all())
        )

    @cached_property
    def _held_draws(self) -> float:
        """The most draws that one kind of label picks for, if it is shared out, or held fast by many of its own."""
        free = [node for node in self.pickers if node.stored not in self.graph.program.recursive_arrays]
        counts = {node: self._picked(node) for node in free}
        held = (
            node
            for node in free
            if counts[node] > _WORDY * self.graph.store.count(node.axes) or self._is_shared_out(node)
        )
        return max((counts[node] for node in held), default=0)

    @property
    def is_mixture(self) -> bool:
        """Whether its chains may be caught in different modes."""
        return self._held_draws > _FEW_DRAWS

    @property
    def has_many_modes(self) -> bool:
        is_labelled = not self.tokens and not any(self.graph.store.hidden(node.stored).all() for node in self.pickers)
        return self._held_draws > (_VAST if is_labelled else MANY_LABELS)

    @property
    def is_closed_form(self) -> bool:
        """Whether every count and concentration is known, of tables so large that it pays not to draw them."""
        cells = sum(self.graph.store.count(table.axes) for table in self.tables)
        return not (self.labels or self.rest) and cells > _VAST

    @property
    def is_worthwhile(self) -> bool:
        """The weights of a mixture alone are not, and nor is a chain that blocks draw better."""
        if not self.labels:
            unknowns = Unknowns(self.graph)
            return self.is_closed_form or any(not unknowns.is_known(table.cell) for table in self.tables)
        chains = self._label_arrays & self.graph.program.recursive_arrays
        is_read_otherwise = any(not chains.isdisjoint(factor.term.arrays) for factor in self.others)
        is_grouped = any(len(tokens.documents.axes) > 1 for tokens in self.tokens)
        return is_grouped or (bool(self.pickers) and not is_read_otherwise)


def pruned(graph: FactorGraph) -> FactorGraph:
    """Where every childless node is observed, too little is barren to repay a pass over all the data."""
    program = graph.program
    parents = {
        array
        for factor in graph.factors
        for array in (*factor.term.arrays, *graph.sources(factor.term))
        if factor.owner is not program.variable_of.get(array)
    }
    is_open = any(node.stored not in parents for node in graph.latents)
    is_long = any(graph.store.count(node.axes) > MANY_LABELS for node in graph.latents if not node.is_continuous)
    return without_barren(graph) if is_open or not is_long or graph.store.intervened else graph


def _is_left_to_others(found: Collapse) -> bool:
    """Whether `auto` does better with NUTS, or with draws of whole chains."""
    graph = found.graph
    chains = (node for node in found.labels if node.stored in graph.program.recursive_arrays)
    return bool(found.rest and not found.labels) or any(graph.store.count(node.axes) > _LONG_CHAIN for node in chains)


def collapse_of(graph: FactorGraph, settings: Settings, is_auto: bool) -> Collapse | None:
    """None if the model is better sampled as it stands."""
    if "collapsing" in settings.without or settings.scan != "sequential" or settings.block != "auto":
        return None
    has_chances = any(node.support in ("simplex", "unit") for node in graph.latents)
    has_many = any(graph.store.count(node.axes) > MANY_LABELS for node in graph.latents if node.domain)
    if not (has_chances or (has_many and any(node.is_continuous for node in graph.latents))):
        return None
    named = dict(settings.steps)
    found = Collapse(pruned(graph), list(named))
    if (
        (is_auto and _is_left_to_others(found))
        or any(node.name in named for node in found.labels)
        or not found.is_sound
    ):
        return None
    found.find_tokens()
    return found if found.is_worthwhile else None
