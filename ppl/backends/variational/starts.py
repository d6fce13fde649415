"""Where a climb starts. Interchangeable components must be told apart, and hard constraints met."""

from __future__ import annotations

import math

import numpy as np

from ppl.backends.clustering import clusters
from ppl.backends.variational.blocks import Labels
from ppl.backends.variational.expectation import FLOOR
from ppl.backends.variational.field import Field
from ppl.backends.variational.sweeps import sweep
from ppl.backends.variational.tokens import Tokens
from ppl.ir.operations import Numbers

# What an impossible case counts for in successive sweeps, until none has any chance.
_FLOORS = -np.geomspace(1, 1e6, 30)
_MOST_CLUSTERED, _ROUNDS, _SETTLING_SWEEPS = 20_000, range(5, 6), 5


def start(field: Field, rng: np.random.Generator, by_clusters: bool = True) -> None:
    state = field.state
    for block in field.blocks:
        block.start(state, rng)
    for block in field.finite if by_clusters else ():
        features, width = _features(field, block) if block.nodes else None, block.width
        if features is not None:
            block.assign(state, np.eye(width)[clusters(features, width, rng, _MOST_CLUSTERED, _ROUNDS)])
    guarded = [summand for summand in field.summands if FLOOR in summand.term.arrays]
    for floor in _FLOORS:
        if all(summand.total() > -math.inf for summand in guarded):
            break
        state.values[FLOOR] = np.array([floor])
        sweep(field)
        state.values[FLOOR] = np.array([-math.inf])


def _features(field: Field, block: Labels) -> Numbers | None:
    """The numbers that are observed of each element of a wholly unknown label, if it picks among unknowns."""
    graph, label = field.graph, block.nodes[-1]
    count, columns = graph.store.count(label.axes), []
    for node in graph.program.nodes if label.axes and graph.unknown(label.stored).all() else ():
        factor = graph.program.factor_of.get(node.stored)
        if not factor or label.stored not in factor.term.arrays or (node.domain and len(node.axes) == len(label.axes)):
            continue
        leading = zip(label.axes, node.axes)
        is_aligned = len(node.axes) >= len(label.axes) and all(a.domain.same_as(b.domain) for a, b in leading)
        if is_aligned and not any(axis.is_ragged for axis in node.axes[len(label.axes) :]):
            values = graph.store.values(node.stored).reshape(count, -1)
            seen = np.maximum((~np.isnan(values)).sum(axis=0), 1)
            values = np.nan_to_num(values - np.nansum(values, axis=0) / seen)
            spread = np.sqrt((values**2).mean(axis=0))
            columns += [values[:, spread > 0] / spread[spread > 0]] * bool(spread.any())
    return np.concatenate(columns, axis=1) if columns else None


def put_in_order(field: Field, rng: np.random.Generator) -> bool:
    """Renames the components of a mixture whose `ordered` node does not ascend. Gives whether it did."""
    state = field.state
    for node in (node for node in field.latents if node.is_ordered and len(node.axes) == 1):
        moments = field.block_of[node].estimate(state, node).moments
        order = np.argsort(moments[0] if moments else [], kind="stable")
        labels = [block for block in field.finite if block.width == order.size]
        if labels and (np.diff(order) < 0).any():
            for block in labels:
                block.rename(state, order)
            for other in field.continuous:
                other.start(state, rng)
            for _ in range(_SETTLING_SWEEPS):
                sweep(field, field.continuous)
            return True
    return False


def size_of(field: Field) -> tuple[int, int]:
    """How many unknowns have a factor of their own, and how many chances the tokens have."""
    tokens = [block for block in field.blocks if isinstance(block, Tokens)]
    nodes = [*field.pinned, *(node.stored for block in field.blocks if block not in tokens for node in block.nodes)]
    count = sum(int(field.graph.unknown(node).sum()) for node in nodes if node in field.graph.offsets)
    return count, sum(block.repeats.size * block.width for block in tokens)
