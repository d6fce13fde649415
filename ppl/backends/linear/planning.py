"""Whether a question is one about jointly Gaussian unknowns, and the work that answers it."""

from __future__ import annotations

import numpy as np

from ppl.backends.finite import maximised
from ppl.backends.linear.affine import Lineariser, Quadratic
from ppl.backends.linear.answer import GaussianAnswer, drawing_for
from ppl.backends.linear.gaussian import Gaussian
from ppl.backends.linear.rows import Rows
from ppl.backends.ordering import Fronts, fronts_of
from ppl.backends.protocol import Maximum, Plan, Refusal, Request
from ppl.compiler.program import Variable
from ppl.errors import Intractable, counted, listing
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.results.posterior import Answer


def plan_gaussian(graph: FactorGraph, request: Request) -> Plan | Refusal:
    lineariser = Lineariser(graph)

    def analyse() -> tuple[Quadratic, Fronts] | Refusal:
        try:
            # With a lineariser of its own, so that all that it reads is noted.
            with np.errstate(all="ignore"):
                quadratic = Lineariser(graph).quadratic()
            return quadratic, _fronts(graph, quadratic.rows, lineariser.count)
        except Intractable as refusal:
            return Refusal(refusal.message, refusal.span)

    found = graph.remember("quadratic", analyse)
    if isinstance(found, Refusal):
        return found
    quadratic, fronts = found
    wanted = maximised(graph, request) if request.maximise else None
    drawing = drawing_for(graph, request, lambda: lineariser)
    if isinstance(drawing, Refusal):
        return drawing

    def run() -> Answer | Maximum:
        gaussian = Gaussian(quadratic, fronts)
        if fault := gaussian.fault(lineariser.name):
            raise Intractable(fault, help="give it a proper prior of a sensible width, or data that bears on it")
        if wanted is not None:
            return _maximum(lineariser, gaussian, wanted)
        return GaussianAnswer(lineariser, gaussian, drawing)

    def steps() -> list[str]:
        sizes = f"{counted(lineariser.count, 'element')}, whose factor has {counted(fronts.others.size, 'number')}"
        dropped = (f"`{array.name}`: drawn afterwards where no evidence depends on it" for array in graph.dropped)
        return [f"{listing(graph.latents, 20)}: jointly Gaussian, {sizes}", *dropped]

    return Plan(run, 2 * graph.tabulation_cost + 100 * quadratic.rows.variables.size + fronts.operations, steps)


def _fronts(graph: FactorGraph, rows: Rows, count: int) -> Fronts:
    """The last ones serve again if only the numbers have changed."""
    pattern = np.array(count), rows.starts, rows.variables
    last: tuple[tuple[Numbers, ...], Fronts] | None = graph.memo.get("fronts")
    if last is None or not all(map(np.array_equal, pattern, last[0])):
        last = graph.memo["fronts"] = pattern, fronts_of(rows.owners, rows.variables, count)
    return last[1]


def _maximum(lineariser: Lineariser, gaussian: Gaussian, wanted: list[Variable]) -> Maximum:
    """A Gaussian's marginals peak where it does, and integrating the others out multiplies the peak by their volume."""
    graph, batch, is_other = lineariser.graph, lineariser.batch(gaussian.mean[:, None]), np.ones(gaussian.count, bool)
    values = {node.stored: batch.table(node.value.term, graph.store.instances(node.axes))[:, 0] for node in wanted}
    for array, numbers in lineariser.numbers.items():
        is_other[numbers[numbers >= 0]] = array not in values
    log_joint, count, (rows, weights, *_) = gaussian.log_peak, int(is_other.sum()), gaussian.quadratic
    if count:
        kept, numbers = is_other[rows.variables], is_other.cumsum() - 1
        rows = Rows.of(rows.owners[kept], numbers[rows.variables[kept]], rows.coefficients[kept], rows.offsets)
        log_joint += Gaussian(
            Quadratic(rows, weights, np.zeros(count), 0), fronts_of(rows.owners, rows.variables, count)
        ).log_volume
    return Maximum(graph, values, log_joint)
