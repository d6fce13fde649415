"""`simulate` and `log_joint`."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.backends.registry import backend_named, choose
from ppl.data.derived import Batch, stages
from ppl.errors import DataError, Intractable, ModelError
from ppl.factors.forward import draw_forward, require_possible, undrawn_places
from ppl.factors.graph import FactorGraph
from ppl.questions.asking import Question, not_converged
from ppl.results.cases import MOST_VALUES, checked_count, labelled, random_variables, require_room
from ppl.results.posterior import Answer, Quantity

if TYPE_CHECKING:
    from ppl.backends.weighting.tables import TableCases

# A job within both is done sooner than a kernel is loaded.
_FEW_NODES, _FEW_VALUES = 32, 100_000
# A round of forward draws takes about this many nanoseconds, as plans count them.
_FEW_ROUNDS, _ROUND_COST = 5000, 50_000


class Tabled(NamedTuple):
    """The first `size` cases of `source`, which are drawn once the form that they are wanted in is known."""

    source: TableCases
    size: int
    threads: int | None


def log_joint(graph: FactorGraph) -> float:
    for node in graph.latents:
        name = graph.element_name(graph.unknown_elements([node])[0])
        raise DataError(f"`log_joint` needs every node, but `{name}` has no value", node.span)
    batch = Batch(graph.store, 1)
    totals = [float(graph.log_densities(factor, batch).sum()) for factor in graph.factors]
    return -np.inf if -np.inf in totals else sum(totals, 0.0)


def draw(question: Question, n: int) -> Batch | Tabled:
    """Straight from each node's distribution if the evidence allows; otherwise from the posterior."""
    graph, call = question.graph, question.call
    n, nodes = checked_count(n), graph.program.nodes
    values = n * graph.element_count
    require_room(values)
    rng, may_be_forward = np.random.default_rng(call.seed), not call.options and call.method == "auto"
    # By the size of the job alone, so that a seed gives the same cases whatever has been loaded.
    if may_be_forward and (len(nodes) > _FEW_NODES or values > _FEW_VALUES):
        from ppl.backends.weighting.tables import TableCases

        if TableCases.suit(graph):
            source = TableCases(graph, rng)
            if source.are_alike and (not source.are_weighed or source.weigh(1)[0][0] > -np.inf):
                return Tabled(source, n, call.threads)
            # Evidence may cut a dependence that other tables show, but one that is written out reads all its nodes.
            may_be_forward = source.are_alike or not all(factor.table for factor in graph.factors)
    if may_be_forward and _is_forward(graph):
        if (batch := _of_long_series(question, n, rng)) is not None:
            return batch
        # Parents that give a node impossible arguments are evidence of a kind, which only inference can weigh.
        with suppress(ModelError):
            batch = Batch(graph.store, n)
            draw_forward(batch, graph.unknown_pieces(), rng)
            return batch
    if call.method != "auto" and "effective_size" in backend_named(call.method).options and "draws" not in call.options:
        question.call = replace(call, options={"effective_size": n, **call.options})
    targets = [Quantity.of(node) for node in graph.latents]
    posterior = question.infer(targets)
    if posterior.answer.sweeps and "draws" not in call.options and n > 400:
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


def _of_long_series(question: Question, n: int, rng: np.random.Generator) -> Batch | None:
    """By the compiled passes of an exact method, if those cost less than a round of NumPy for each step."""
    graph, program = question.graph, question.graph.program
    groups = [group for group in program.node_groups if program.is_recursive(group)]
    rounds = sum(len(stages(graph.store, group)) for group in groups)
    targets = [Quantity.of(node) for node in graph.latents if any(node.stored in group for group in groups)]
    for method in ("forward-backward", "linear-gaussian") if rounds > _FEW_ROUNDS and targets else ():
        with suppress(Intractable, ModelError):
            _, plan = choose(graph, question.request(targets), method).plan()
            if plan.cost < rounds * _ROUND_COST and isinstance(answer := plan.run(), Answer):
                return answer.sample(n, rng)
    return None


def forget_evidence(question: Question) -> Question:
    """For draws from the prior, with the sizes and labels that the observations gave."""
    from ppl.results.predictive import without_evidence

    question.graph = without_evidence(question.graph)
    return question


def predictive(question: Question, n: int, data: Any, redraw: list[str]) -> Batch:
    """`infer`, then the posterior's `simulate`. What that needs is known first, so its draws are kept however many."""
    from ppl.results.predictive import Prediction

    n, call = checked_count(n), question.call
    prediction = Prediction(question.graph, data, redraw, call.ignore_unknown)
    posterior = question.infer([Quantity.of(node) for node in prediction.needed] or None)
    if not posterior.converged:
        raise not_converged(posterior)
    rng = np.random.default_rng(call.seed)
    return prediction.draw(posterior.some_draws(n, rng), rng)


def _is_forward(graph: FactorGraph) -> bool:
    """Whether each unknown has a distribution of its own, and nothing that is known depends on one."""
    if not all(node.law and node.law.is_generative for node in graph.latents):
        return False
    fixed = []
    for factor in graph.factors:
        places = undrawn_places(graph, factor)
        if places.size:
            if graph.scope(factor.term, graph.instances(factor).select(places))[1].size:
                return False
            fixed.append((factor, places))
    for factor, places in fixed:
        require_possible(graph, factor, places)
    return True


def as_batch(cases: Batch | Tabled) -> Batch:
    return cases if isinstance(cases, Batch) else cases.source.batch(np.arange(cases.size))


def simulated(cases: Batch | Tabled) -> dict[str, Any]:
    if isinstance(cases, Batch):
        return labelled(cases, random_variables(cases.store.program))
    from ppl.backends.weighting.spelling import spelt

    found, left = spelt(*cases)
    return found | labelled(as_batch(cases), left) if left else found
