"""`simulate` and `log_joint`."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.derived import Batch, any_in_piece
from ppl.errors import DataError, ImpossibleEvidence, Intractable, ModelError
from ppl.factors.forward import draw_forward
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.questions.asking import Question, not_converged
from ppl.results.arranging import arrange, as_written
from ppl.results.posterior import Quantity

MOST_VALUES = 1 << 30


def log_joint(graph: FactorGraph) -> float:
    for node in graph.latents:
        name = graph.element_name(graph.unknown_elements([node])[0])
        raise DataError(f"`log_joint` needs every node, but `{name}` has no value", node.span)
    batch = Batch(graph.store, 1)
    totals = [float(graph.log_densities(factor, batch).sum()) for factor in graph.factors]
    return -np.inf if -np.inf in totals else sum(totals, 0.0)


def draw(question: Question, n: int) -> Batch:
    """Straight from each node's distribution if the evidence allows; otherwise from the posterior."""
    graph, call = question.graph, question.call
    if isinstance(n, bool) or not isinstance(n, int | np.integer) or n < 1:
        raise ModelError(f"`n` must be a whole number, 1 or more, not {n!r}")
    if n * sum(graph.store.count(node.axes) for node in graph.program.nodes) > MOST_VALUES:
        raise Intractable(f"that is over {MOST_VALUES:,} values", help="simulate fewer cases at a time")
    rng, batch = np.random.default_rng(call.seed), Batch(graph.store, n)
    if not call.options and call.method == "auto" and _is_forward(graph):
        # Parents that give a node impossible arguments are evidence of a kind, which only inference can weigh.
        with suppress(ModelError):
            draw_forward(batch, graph.unknown_pieces(), rng)
            return batch
    targets = [Quantity.of(node) for node in graph.latents]
    posterior = question.infer(targets)
    if not posterior.exact and "draws" not in call.options and n > 400:
        # Long enough for about `n` effective draws.
        sizes = [np.nanmin(posterior.marginal(target).diagnostics.ess_bulk) for target in targets]
        sweeps, least = posterior.answer.sweeps, min(sizes, default=n)
        if least < n:
            draws = int(min(sweeps * n / least, MOST_VALUES / 64 / max(1, graph.unknown_elements().size)))
            question.call = replace(call, options={**call.options, "draws": max(draws, sweeps)})
            posterior = question.infer(targets)
    if not posterior.converged:
        raise not_converged(posterior)
    return posterior.answer.sample(n, rng)


def _is_forward(graph: FactorGraph) -> bool:
    """Whether each unknown has a distribution of its own, and nothing that is known depends on one."""
    if not all(node.law and node.law.is_generative for node in graph.latents):
        return False
    batch, fixed = Batch(graph.store, 1), []
    for factor in graph.factors:
        points = graph.instances(factor)
        places = np.arange(len(points))
        if factor.owner:
            array = factor.owner.stored
            places = places[any_in_piece(graph.store, array, ~graph.unknown(array))[points.indices[INSTANCE]]]
        if graph.scope(factor.term, points.select(places))[1].size:
            return False
        fixed.append((factor, places, points.select(places)))
    for factor, places, points in fixed:
        for place in places[~(batch.table(factor.term, points)[:, 0] > -np.inf)][:1]:
            raise ImpossibleEvidence(f"{graph.describe(factor, place)} is impossible, given the evidence", factor.span)
    return True


def simulated_elements(batch: Batch) -> Iterator[tuple[Variable, Numbers]]:
    """Every node, and every `let` that depends on one, with shape (elements, cases)."""
    store = batch.store
    for variable in store.program.variables.values():
        if variable.value.term.is_random:
            table = np.array(batch.table(variable.value.term, store.instances(variable.axes)))
            yield variable, as_written(table, variable.value, store)


def simulated(batch: Batch) -> dict[str, Any]:
    return {
        variable.name: arrange(table, variable.axes, batch.store, leading=1)
        for variable, table in simulated_elements(batch)
    }
