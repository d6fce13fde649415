"""The steps of a collapsed model put together, and its start."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ppl.backends.mcmc.collapsed.kernels import transfers
from ppl.backends.mcmc.collapsed.logits import logit_step
from ppl.backends.mcmc.collapsed.rewrite import Collapse, restricted
from ppl.backends.mcmc.collapsed.runs import runs_of
from ppl.backends.mcmc.collapsed.sites import label_step
from ppl.backends.mcmc.collapsed.sweeps import Sweep
from ppl.backends.mcmc.collapsed.tables import Table, at_points
from ppl.backends.mcmc.collapsed.tokens import Tokens
from ppl.backends.mcmc.gibbs_steps import gibbs_step
from ppl.backends.mcmc.kernels import frame, walks
from ppl.backends.mcmc.machine import Chain, Code, Sampler
from ppl.backends.mcmc.neighbours import Units
from ppl.backends.mcmc.preference import has_statistics
from ppl.backends.mcmc.sampling import Composition, Recipe, sampler_for
from ppl.backends.mcmc.settings import Settings
from ppl.backends.mcmc.starts import GeneratedSampler, refuse_hopeless
from ppl.backends.mcmc.state import Layout
from ppl.backends.mcmc.steps import Field, Step, Tuner
from ppl.compiler.program import Factor, Tensor, Variable
from ppl.errors import ImpossibleEvidence
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Unknowns, reading
from ppl.factors.squares import jointly_gaussian
from ppl.ir.arrays import Array, flat_address
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, cast, choose, load, reduce, substitute, total
from ppl.native.statements import UNIT, Function
from ppl.results.verdict import Fault

# ArviZ's name for the log density that a sampler follows.
LOG_JOINT = "lp"
_RAREST_TURN, _PHASES_OF_WAITING = 20, 3


class Noting(Tuner):
    """Gathers the log joint of each kept draw."""

    most_sweeps = transfers.NOTED_AT_ONCE

    def __init__(self, memories: Sequence[Numbers], _: Settings) -> None:
        self._memories, self._rows = memories, list[Numbers]()

    def end_warmup(self) -> None:
        self._rows = []

    def taken(self) -> Numbers:
        count = int(min(memory[0] for memory in self._memories))
        rows = np.array([memory[1 : 1 + count] for memory in self._memories])
        for memory in self._memories:
            memory[0] = 0
        return rows

    def note(self, thin: int) -> None:
        self._rows.append(self.taken())

    def finish(self) -> tuple[dict[str, Numbers], list[Fault]]:
        return {LOG_JOINT: np.concatenate(self._rows, axis=1)}, []


class CollapsedSampler(GeneratedSampler):
    """If it `keeps_all`, the state has every unknown at each kept draw. If not, it has only what its own steps read."""

    def __init__(self, collapse: Collapse, settings: Settings, keeps_all: bool) -> None:
        self.collapse, self.settings, graph = collapse, settings, collapse.graph
        swept = [(tokens, runs) for tokens in collapse.tokens if (runs := runs_of(collapse, tokens))]
        masks = {node: runs.mask for tokens, runs in swept for node in (tokens.pair.node, tokens.choice) if node}
        left = {
            node: graph.unknown(node.stored) & ~masks[node] if node in masks else graph.unknown(node.stored)
            for node in collapse.labels
        }
        self._left = {node: mask for node, mask in left.items() if mask.any()}
        self._factors = [*collapse.others, *(factor for table in collapse.tables for factor in table.factors())]
        read = {
            array
            for factor in [*self._factors, *(collapse.factors if self._left else ())]
            for array in factor.term.arrays
        }
        handles = [Array("handle", "real") for _ in swept]
        held = list(
            graph.latents
            if keeps_all
            else [*collapse.rest, *(node for node in collapse.labels if node.stored in read or node in self._left)]
        )
        for array in [*handles, *(array for table in collapse.tables for array in table.arrays)]:
            held.append(Variable(array.name, "node", Tensor(array.axes, array.element), collapse.tables[0].span, array))
        self._marginal = restricted(graph, self._factors, held)
        self.layout, is_shared = Layout(self._marginal), bool(self._left) or len(swept) > 1
        self.sweeps = [
            Sweep(graph.store, self.layout, tokens, runs, handle, is_shared, self._outcome(tokens))
            for (tokens, runs), handle in zip(swept, handles)
        ]
        steps = self._label_steps()
        self._first_other = len(steps)
        logits = {
            node: step
            for node in collapse.rest
            if node.name not in dict(settings.steps) and (step := logit_step(collapse, self.layout, node))
        }
        self._rest = [node for node in collapse.rest if node not in logits]
        steps += logits.values()
        steps += self._other_steps(None if keeps_all else sum(step.sites * step.work for step in steps))
        notes = [
            f"{table.node}: collapsed, that is integrated out into counts, and drawn from them afterwards"
            for table in collapse.tables
            if table.node
        ]
        super().__init__(
            self.layout, [*steps, *self._closing_steps(keeps_all)], np.zeros(0, dtype=np.int64), "gibbs", notes
        )

    def _where_active(self, factor: Factor) -> Term:
        cut = self.collapse.graph.inactive(factor)
        term = cast(factor.term, "real")
        return term if cut is None else choose(load(self.layout.supply(cut), flat_address(factor.axes)) > 0, 0, term)

    def _outcome(self, tokens: Tokens) -> Function | None:
        """The log density of what reads a document's counts."""
        store = self.collapse.graph.store
        terms = [
            substitute(self._where_active(factor), at_points(store.instances(factor.axes), UNIT))
            for own, factor in self.collapse.outcomes.values()
            if own is tokens
        ]
        return Function((), total(terms)) if terms else None

    def _moves(self, table: Table) -> bool:
        return not Unknowns(self.collapse.graph).is_known(table.cell)

    @property
    def slow_topic_cells(self) -> int:
        """The size of the largest table of topics that is not collapsed, and whose nodes have no step made for it."""
        graph, tables = self.collapse.graph, (tokens.words for tokens in self.collapse.tokens)
        reads = reading(graph, {node.stored for node in self._rest if node.axes})
        return max((graph.store.count(each.axes) for each in tables if not each.node and reads(each.cell)), default=0)

    def _label_steps(self) -> list[Step]:
        collapse, steps = self.collapse, []
        if moving := [table for table in collapse.tables if self._moves(table)]:
            fill = Function([statement for table in moving for statement in table.filling()])
            cells = sum(collapse.graph.store.count(table.prior.axes) for table in moving)
            steps.append(Step("", transfers.run_code, 1, {frame.PREPARE: fill}, work=1 + 2 * cells))
        for sweep in self.sweeps:
            documents, words = sweep.tokens.documents, sweep.tokens.words
            before = (
                transfers.LOAD_PRIORS * (documents in moving or words in moving)
                | transfers.LOAD_COUNTS * sweep.is_shared
            )
            after = transfers.SAVE_DOCUMENTS * (sweep.is_shared or documents in moving)
            after |= transfers.SAVE_WORDS * (sweep.is_shared or words in moving) | transfers.SAVE_LABELS * bool(
                self._left
            )
            steps += [sweep.transfer(before)] * bool(before) + sweep.steps() + [sweep.transfer(after)] * bool(after)
        return steps + [label_step(collapse, self.layout, node, mask) for node, mask in self._left.items()]

    def _other_steps(self, room: float | None) -> list[Step]:
        """Slice sampling of a concentration takes its turn seldom enough to fit in the `room` of a sweep's work."""
        collapse, graph = self.collapse, self._marginal
        if not self._rest:
            return []
        gaussian = jointly_gaussian(graph, self._rest)[0]
        chosen, concentrations = {}, set()
        for node in self._rest:
            reads = reading(graph, {node.stored})
            if any(table.node and reads(table.cell) for table in collapse.tables):
                concentrations.add(self.layout.offsets[node.stored])
            elif graph.store.count(node.axes) > 1 and node not in gaussian and not has_statistics(graph, node):
                chosen[node.name] = "nuts"
        settings = replace(self.settings, steps=tuple((chosen | dict(self.settings.steps)).items()))
        if room:
            # Directions that are fitted to a few draws of so many coordinates do not repay their cost.
            settings = replace(settings, metric="diagonal")
        steps = Composition(graph, Recipe("gibbs"), settings, (self.layout, self._rest)).steps()[0]
        for step in steps:
            addresses = step.fields.get(frame.ADDRESSES)
            if (
                room
                and step.kernel is walks.slice_sample
                and isinstance(addresses, np.ndarray)
                and addresses[0] in concentrations
            ):
                step.fields[frame.SELDOM] = turns = int(np.clip(2 * step.sites * step.work / room, 1, _RAREST_TURN))
                step.work /= turns
        return steps

    def _closing_steps(self, keeps_all: bool) -> list[Step]:
        graph, terms = self.collapse.graph, []
        # Shared counts are already in the state, where later steps may have changed them.
        counts = transfers.SAVE_DOCUMENTS | transfers.SAVE_WORDS
        steps = [sweep.transfer(transfers.SAVE_LABELS | counts * (not sweep.is_shared)) for sweep in self.sweeps]
        for table in self.collapse.tables:
            if keeps_all and (node := table.node):
                own = restricted(
                    graph, [graph.program.factor_of[node.stored], table.likelihood()], self._marginal.latents
                )
                steps.append(
                    replace(gibbs_step(Units(own, self.layout, node, graph.unknown(node.stored))), description="")
                )
        for factor in self._factors:
            terms.append(self._where_active(factor))
            for over, size in reversed(factor.loops):
                terms[-1] = reduce("sum", over, size, terms[-1])
        fields: dict[int, Field] = {frame.PREPARE: Function((), total(terms)), frame.SECOND_EXTRA: 1}
        steps.append(Step("", transfers.run_code, 1, fields, memory=transfers.NOTED_AT_ONCE + 1, tuner=Noting))
        return [replace(step, is_closing=True, work=step.work * keeps_all) for step in steps if step.sites]

    @cached_property
    def _filling(self) -> Code:
        """A step that works out every prior, and every derived array."""
        body = [*self.layout.refresh({node.stored for node in self.collapse.rest})]
        body += [statement for table in self.collapse.tables for statement in table.filling()]
        return Code(self.layout, [Function(body) if at == frame.PREPARE else 0 for at in range(frame.STEP_FIELDS)])

    def cells(self, chain: Chain, array: Array) -> Numbers:
        return chain.state[self.layout.offsets[array] :][: self.collapse.graph.store.count(array.axes)]

    def start(self, graph: FactorGraph, chains: Sequence[Chain], rng: np.random.Generator) -> None:
        """Labels are spread evenly, and the rest start as they would without them."""
        collapse, store = self.collapse, graph.store
        if collapse.rest:
            others = {node.stored for node in self._marginal.latents if node not in collapse.rest} | {
                node.stored for node in collapse.labels
            }
            factors = [factor for factor in self._factors if others.isdisjoint(factor.term.arrays)]
            super().start(restricted(graph, factors, collapse.rest), chains, rng)
        for chain in chains:
            labels = {
                node.stored: self.cells(chain, node.stored)
                for node in collapse.labels
                if node.stored in self.layout.offsets
            }
            for array, cells in labels.items():
                (low, high), hidden = store.limits(array), store.hidden(array)
                cells[:] = rng.integers(int(low), int(high) + 1, cells.size)
                if not hidden.all():
                    cells[~hidden] = store.values(array)[~hidden]
            for sweep in self.sweeps:
                sweep.begin(chain, rng)
            self._count(chain, labels)
            for sweep in self._exploring:
                sweep.explore(chain)
                self._count(chain, labels)

    @cached_property
    def _exploring(self) -> list[Sweep]:
        """Those with an unknown table that is not collapsed, which would hold them near a start at random."""
        return [
            sweep
            for sweep in self.sweeps
            if any(not table.node and self._moves(table) for table in (sweep.tokens.documents, sweep.tokens.words))
            and (sweep.tokens.words.node or self._moves(sweep.tokens.words))
        ]

    def _count(self, chain: Chain, labels: dict[Array, Numbers]) -> None:
        """Brings every table into line with the labels and the rest."""
        for table in self.collapse.tables:
            self._count_unswept(chain, table, labels)
        environment = self._filling.link(self.collapse.graph.store)
        transfers.run_code(self._filling.record, chain.linked_to(environment), 0, 1)
        for sweep in self.sweeps:
            sweep.run(chain, sweep.transfer(transfers.COUNT | transfers.SAVE_LABELS))
        for sweep in self.sweeps:
            sweep.load(chain)

    def _count_unswept(self, chain: Chain, table: Table, labels: dict[Array, Numbers]) -> None:
        masks = {
            factor: sweep.runs.mask
            for sweep in self.sweeps
            for factor in (sweep.tokens.pair.own, sweep.tokens.pair.child)
        }
        counts, totals = self.cells(chain, table.counts), self.cells(chain, table.totals)
        if totals.any():
            counts[:] = totals[:] = 0
        for factor in self.collapse.factors:
            if table.counts in factor.term.arrays and not (factor in masks and masks[factor].all()):
                found = table.tally(self.collapse.graph, [factor], labels, masks.get(factor))
                counts += found
                totals += found.reshape(totals.size, -1).sum(axis=1) if found.size else 0

    def values(self, chain: Chain) -> dict[Array, Numbers]:
        """Of the labels, each in as few bytes as hold it, and of the rest."""
        store = self.collapse.graph.store
        found = {node.stored: self.cells(chain, node.stored).copy() for node in self.collapse.rest}
        for node in self.collapse.labels:
            array, (low, high) = node.stored, store.limits(node.stored)
            kind = np.min_scalar_type(int(high)) if low >= 0 else np.int64
            if array in self.layout.offsets:
                found[array] = self.cells(chain, array).astype(kind)
            else:
                is_hidden = store.hidden(array).all()
                found[array] = (
                    np.zeros(store.count(node.axes), kind)
                    if is_hidden
                    else np.nan_to_num(store.values(array)).astype(kind)
                )
        for sweep in self.sweeps:
            sweep.write_labels(chain, found)
        return found

    def held_by(self, chain: Chain) -> list[Any]:
        return [sweep.held_by(chain) for sweep in self.sweeps]

    def hand_to(self, chain: Chain, held: list[Any]) -> None:
        for sweep, own in zip(self.sweeps, held, strict=True):
            sweep.hand_to(chain, *own)

    def refuse_impossible(self, graph: FactorGraph, chain: Chain) -> None:
        if (token := -int(chain.record[frame.FAULT]) - 1) >= 0:
            node, (sweep, *others) = self.sweeps[0].tokens.pair.child.owner, self.sweeps
            name = (
                "a draw"
                if others or not node
                else f"`{graph.store.element_name(node.name, node.axes, sweep.site_of(chain, token))}`"
            )
            raise ImpossibleEvidence(
                f"{name} is impossible, whatever the label that it depends on",
                None if others or not node else node.span,
            )
        refuse_hopeless(graph)

    @cached_property
    def settling(self) -> list[Numbers]:
        """Labels that have explored wait for the rest to fit them."""
        waiting = self.code.record.copy()
        waiting[frame.SITES : self._first_other * frame.STEP_FIELDS : frame.STEP_FIELDS] = 0
        return [waiting] * _PHASES_OF_WAITING * bool(self._exploring)

    @cached_property
    def stronger(self) -> Sampler | None:
        """Labels that are tied to each other may move better in blocks."""
        settings = replace(self.settings, without=self.settings.without | {"collapsing"})
        return None if self.collapse.is_mixture else sampler_for(self.collapse.graph, Recipe("gibbs"), settings)
