"""Telling when a fit is heading for an infinite likelihood, whatever the data's units."""

from __future__ import annotations

import math

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.learning.em.stepping import Stepper
from ppl.learning.protocol import Values
from ppl.results.arranging import element_names
from ppl.results.posterior import Quantity

# A density this much narrower than its data is large is sitting on the data's rounding.
_NARROWEST = 1e-12
# A scale that changes by more than this factor in one step is looked into.
_SUDDEN = 5.0


def _changes(param: Variable, before: Numbers, after: Numbers, stepper: Stepper) -> Numbers:
    """In the log of each of its numbers, or of each matrix's determinant."""
    if param.support != "covariance":
        return np.asarray(np.log(np.abs(after / before)))
    order = stepper.twins.graph.store.shape(param.axes[-1:])[0]
    first, second = (np.linalg.slogdet(np.nan_to_num(each).reshape(-1, order, order))[1] for each in (before, after))
    return np.asarray(second - first)


@np.errstate(all="ignore")
def sudden_change(stepper: Stepper, before: Values, after: Values) -> str | None:
    """The scale that changed most, if it changed by much."""
    store, worst, found = stepper.twins.graph.store, math.log(_SUDDEN), None
    scales = [param for param in stepper.twins.free if param.support in ("positive", "covariance")]
    for param in scales or [param for param in stepper.machine.rest if param.support == "real"]:
        change = np.fmax(np.abs(_changes(param, before[param.name], after[param.name], stepper)), 0)
        if change.max(initial=0) > worst:
            worst, axes = change.max(), param.axes[: len(param.axes) - param.rank]
            row = change.argmax() * store.count(axes) // change.size
            found = element_names(param.name, axes, store, np.array([row]))[0]
    return found


def has_collapsed(stepper: Stepper) -> bool:
    """At the values of the last E-step, with each hidden node at its likeliest."""
    twins, values = stepper.twins, stepper.values
    graph, store = twins.graph, twins.graph.store
    for param in twins.free:
        if param.support == "covariance":
            matrices = values[param.name].reshape(-1, *store.shape(param.axes[-2:]))
            sds = np.sqrt(np.abs(matrices.diagonal(axis1=1, axis2=2))) + 1e-150
            if np.linalg.eigvalsh(matrices / sds[:, :, None] / sds[:, None, :]).min() < _NARROWEST:
                return True
    watched = [
        factor for factor in graph.factors if factor.owner and factor.owner.is_continuous and not twins.is_prior(factor)
    ]
    if not watched:
        return False
    given = {param.stored: values[param.name] for param in twins.free} | _likeliest(stepper)
    batch = Batch(store, 1, {array: found[:, None] for array, found in given.items()})
    for factor in watched:
        node = factor.owner
        assert node is not None
        seen, pieces = np.abs(store.values(node.stored)), store.count(factor.axes)
        if not np.isfinite(seen).any() or seen.size % pieces:
            continue
        sizes = (
            seen if node.support != "real" else np.maximum(seen, np.median(seen[seen > 0]) if np.any(seen > 0) else 1)
        )
        with np.errstate(all="ignore"):
            heights = batch.table(factor.term, store.instances(factor.axes))[:, 0]
            if np.any(heights + np.log(sizes * _NARROWEST).reshape(pieces, -1).sum(axis=1) > 0):
                return True
    return False


def _likeliest(stepper: Stepper) -> dict[Array, Numbers]:
    twins, found = stepper.twins, dict[Array, Numbers]()
    if stepper.passes:
        chains, states = stepper.passes.job.blocks.chains, stepper.passes.backward().argmax(axis=1)
        return {slot.node.stored: chains.positions(slot.node)[states] + float(slot.low) for slot in chains.slots}
    answer = stepper.last_answer
    for node in twins.hidden:
        estimates = answer.estimate(Quantity.of(answer.graph.program.variables[node.name]))
        found[node.stored] = (
            estimates.moments[0] if estimates.probs is None else estimates.values[estimates.probs.argmax(axis=1)]
        )
    return found
