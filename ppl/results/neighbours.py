"""The joint distribution of each step of a finite node and the next."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ppl.compiler.program import Tensor
from ppl.errors import ModelError
from ppl.ir.arrays import Axis, Domain
from ppl.ir.formulas import maximum
from ppl.ir.terms import ZERO, cast, substitute
from ppl.results.arranging import arrange

if TYPE_CHECKING:
    from ppl.results.posterior import Posterior, Quantity


def pairwise(posterior: Posterior, quantity: Quantity) -> Any:
    answer, node = posterior.answer, quantity.variable
    graph, store = answer.graph, answer.graph.store
    if node is None or not quantity.node or not node.axes or not graph.is_finite(node):
        raise ModelError(f"`{quantity.name}` is not a finite node with steps", help="name one such as `state`")
    *outer, last = node.axes
    axes, (low, high) = (*outer, Axis(last.over, Domain(maximum(last.size - 1, 0), ZERO))), store.limits(node.stored)
    size = int(high - low) + 1
    # Only an exact answer has these.
    if (joints := getattr(answer, "joints", None)) and graph.unknown(node.stored).all():
        firsts = graph.offsets[node.stored] + store.instances(axes).full(node.stored.address)
        found = joints(np.column_stack([firsts, firsts + 1]), (size, size)) if firsts.size else np.zeros(0)
    else:
        now = cast(node.stored.element, "int") - int(low)
        pairs = Tensor(axes, now * size + substitute(now, {last.over: last.over + 1}))
        both = quantity._replace(name=f"pairs of {quantity.name}", value=pairs, variable=None)
        probs, cases = posterior.marginal(both).table
        is_case = (cases >= 0) & (cases < size * size)
        found = np.zeros((len(probs), size * size))
        found[:, cases[is_case].astype(np.int64)] = probs[:, is_case]
    return arrange(found.reshape(-1, size, size), axes, store)
