"""Predictive draws: the observations made again, from the prior or from a posterior, or made at new inputs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np

from ppl.arguments import listed
from ppl.compiler.program import Variable
from ppl.data.derived import Batch, any_in_piece
from ppl.data.sources import Supplied
from ppl.errors import DataError, Intractable, ModelError, did_you_mean
from ppl.factors.forward import draw_forward
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.results.cases import nodes_read, require_kept, require_room
from ppl.results.restating import Restated

_USE_INFER = "add the new cases to the data, with gaps for what is to be predicted, and use `infer`"


def without_evidence(graph: FactorGraph) -> FactorGraph:
    """The same inputs, sizes, labels and interventions."""
    program = graph.program
    store = Restated(graph.store, Supplied(program))
    store.check(program.body.factors)
    return FactorGraph(store, tuple(program.body.factors), program.memo.setdefault("without evidence", {}))


class Prediction:
    """Which nodes keep a posterior's values, and which are drawn again given those.

    The **outcomes** are the observed nodes on which no other evidence depends. They are drawn again, with the nodes in
    `redraw`, those over new cases, and all that depends on these or bears on no evidence.
    """

    def __init__(
        self, graph: FactorGraph, data: Any = None, redraw: str | Iterable[str] = (), ignore_unknown: bool = False
    ) -> None:
        self.graph, program, old = graph, graph.program, graph.store
        self._groups = [[array for array in group if array in graph.offsets] for group in program.node_groups]
        observed = {
            node.stored for node in program.nodes if not (old.hidden(node.stored) | old.forced(node.stored)).all()
        }
        weighed = {array for factor in graph.factors if not factor.owner for array in nodes_read(graph, factor.term)}
        bearing = set(weighed)
        for group in reversed(self._groups):
            if not (bearing.isdisjoint(group) and observed.isdisjoint(group)):
                bearing.update(parent for array in group for parent in self._parents(array) if parent not in group)
        loose = {array for group in self._groups if bearing.isdisjoint(group) for array in group}
        self.outcomes = [node for node in program.nodes if node.stored in observed & loose]
        cases = [axis for node in self.outcomes for axis in program.recipe(node.stored)[0]]
        self.store = store = Restated(old, Supplied(program, data, ignore_unknown), cases)
        self._given = {
            node.stored: node for node in program.nodes if node.name in store.entries and node not in self.outcomes
        }
        for array, node in self._given.items():
            values = store.placed(store.entries[node.name], node)
            store.observe(node, array, np.where(store.forced(array), np.nan, values))
        self.redrawn = (
            loose | {node.stored for node in program.nodes if store.is_fresh(node.axes)} | self._named(redraw)
        )
        for group in self._groups:
            if any(parent in self.redrawn for array in group for parent in self._parents(array)):
                self.redrawn.update(group)
        self._refuse_conditioning()
        self.kept = [node for node in program.nodes if node.stored not in self.redrawn]
        for node in program.nodes:
            self._refuse_unmatched(node)
        for node in self.kept:
            seen = store.recoded(node, store.carried(node.axes, old.values(node.stored)))
            store.observe(node, node.stored, np.where(store.hidden(node.stored), seen, np.nan))
        self._wanted = {node.stored: mask for node in program.nodes if (mask := self._pieces_to_draw(node)).any()}
        for array in self._wanted:
            self._refuse_undrawable(program.variable_of[array])
        store.check([program.factor_of[array] for array in self._wanted])

    def _parents(self, array: Array) -> list[Array]:
        return nodes_read(self.graph, self.graph.program.recipe(array)[1])

    def _named(self, redraw: str | Iterable[str]) -> set[Array]:
        nodes = {node.name: node.stored for node in self.graph.program.nodes}
        names = listed(redraw)
        for name in names:
            if not isinstance(name, str) or name not in nodes:
                raise ModelError(f"`redraw` has `{name}`, which is not a node", help=did_you_mean(str(name), nodes))
        return {nodes[name] for name in names}

    def _refuse_conditioning(self) -> None:
        """A value in the new data would be evidence about the unknowns above it that are drawn afresh."""
        program, store = self.graph.program, self.store
        for name in store.entries:
            if program.variables[name].role == "let":
                raise DataError(f"new data cannot set the `let` `{name}`", help=_USE_INFER)
        for array, node in self._given.items():
            for parent in self._parents(array):
                if parent in self.redrawn and store.hidden(parent).any():
                    message = f"the new data gives {node}, which is evidence about the new `{parent.name}`"
                    raise DataError(message, help=_USE_INFER)

    def _refuse_unmatched(self, node: Variable) -> None:
        """Where drawing the new members of an axis from the prior would not mean what it seems to."""
        store, is_kept = self.store, node.stored not in self.redrawn
        for depth, axis in enumerate(node.axes):
            domain = axis.domain
            if store.is_fresh(node.axes[: depth + 1]) or axis.is_ragged:
                return
            places, count = store.old_positions(domain), len(store.old.members(domain))
            if not is_kept or np.array_equal(places, np.arange(count)):
                continue
            change = f"the new data changes `{domain}`"
            if depth >= len(self.graph.program.recipe(node.stored)[0]):
                raise DataError(f"{change}, but {node} was inferred as a whole over its {count} members")
            is_stepped = node.stored in self.graph.program.recursive_arrays and any(
                domain.is_open and domain.fact("is_even") in check.holds.arrays for check in store.program.body.checks
            )
            if is_stepped and not np.array_equal(places[:count], np.arange(count)):
                raise DataError(f"{change}, along which {node} steps", help="list the old members first, then the new")
            columns = (each for each in store.program.variables.values() if each.name in store.entries)
            if any(domain.same_as(later.domain) for each in columns for later in each.axes[1:]) and not store.is_case(
                domain
            ):
                raise DataError(
                    f"{change} from {count} members to {places.size}, but {node} was inferred for the old ones"
                )

    def _pieces_to_draw(self, node: Variable) -> Numbers:
        store, array = self.store, node.stored
        is_new = (
            True if array in self.redrawn else np.isnan(store.carried(node.axes, np.zeros(store.old.count(node.axes))))
        )
        return any_in_piece(store, array, store.hidden(array) & is_new)

    def _refuse_undrawable(self, node: Variable) -> None:
        graph, law = self.graph, node.law
        factors = (factor for factor in graph.program.body.factors if not factor.owner)
        if not law or any(node.stored in nodes_read(graph, factor.term) for factor in factors):
            raise Intractable(
                f"{node} cannot be drawn afresh, since it has no distribution of its own alone", node.span, _USE_INFER
            )
        if law.is_proper and not law.is_generative:
            cure = "give the censoring bounds as `lower` or `upper`, or add an unobserved node that is not censored"
            raise Intractable(
                f"{node} cannot be drawn afresh, since only the data says where it is censored", node.span, cure
            )

    @property
    def needed(self) -> list[Variable]:
        """The kept nodes with unknown elements that a new draw depends on."""
        read = {*self._wanted, *(parent for array in self._wanted for parent in self._parents(array))}
        hidden = (node for node in self.kept if node.stored in read and self.store.hidden(node.stored).any())
        return [node for node in hidden if self.graph.store.hidden(node.stored).any()]

    def draw(self, posterior: Batch, rng: np.random.Generator) -> Batch:
        """One case for each of the posterior's draws."""
        store, size = self.store, posterior.size
        require_room(size * sum(store.count(array.axes) for array in self._wanted))
        require_kept(posterior, [node.stored for node in self.needed])
        batch = Batch(store, size)
        for node in self.kept:
            if node.stored in posterior.values:
                drawn = store.recoded(node, store.carried(node.axes, posterior.values[node.stored].astype(float)))
                batch.values[node.stored] = np.where(
                    store.hidden(node.stored)[:, None], drawn, store.values(node.stored)[:, None]
                )
        for array in self._wanted.keys() - batch.values.keys():
            batch.values[array] = store.values(array)[:, None].repeat(size, axis=1)
        draw_forward(batch, self._wanted, rng, self._with_first_values)
        return batch

    def _with_first_values(self, node: Variable, addresses: Numbers, drawn: Numbers) -> Numbers:
        """A series that is conditioned on its first values, by `Flat()`, starts from them again."""
        store = self.store
        if not node.law or node.law.is_proper or node not in self.outcomes:
            return drawn
        if node.name in store.entries:
            known = store.placed(store.entries[node.name], node)
        elif store.is_fresh(node.axes):
            return drawn
        else:
            known = store.carried(node.axes, store.old.values(node.stored))
        return np.where(np.isnan(drawn), known[addresses], drawn)
