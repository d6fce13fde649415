"""Drawing nodes from their own distributions, parents first."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from ppl.compiler.program import Factor, Variable
from ppl.data.derived import DRAW, Batch, any_in_piece, piece_starts, stages
from ppl.distributions.laws import Basic
from ppl.errors import ImpossibleEvidence, ModelError
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.evaluate import Points, ranges
from ppl.ir.formulas import Vector
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE

# Given a node, some of its elements' addresses and the values drawn for them, gives the values to keep.
Amend = Callable[[Variable, Numbers, Numbers], Numbers]


def draw_forward(
    batch: Batch,
    wanted: Mapping[Array, Numbers],
    rng: np.random.Generator,
    amend: Amend | None = None,
    in_order: bool = True,
    failed: Numbers | None = None,
) -> None:
    """Fill in the hidden elements of the pieces that `wanted` masks, in every draw of `batch`.

    Unless `in_order`, an array that refers to itself is drawn all at once, given the values that it holds.
    A draw in which some element has no distribution is an error, unless it can be marked in the mask `failed`.
    """
    store, program = batch.store, batch.store.program
    for group in program.node_groups:
        if not any(array in wanted for array in group):
            continue
        for array in group:
            if array not in batch.values:
                batch.values[array] = store.values(array)[:, None].repeat(batch.size, axis=1)
        axes = {array: array.axes if array.is_derived else program.recipe(array)[0] for array in group}
        points = {array: store.instances(axes[array]) for array in group}
        starts = {array: piece_starts(store, array) for array in group}
        runs = stages(store, group) if in_order else [(array, np.arange(starts[array].size - 1)) for array in group]
        for array, pieces in runs:
            if array.is_derived:
                batch.fill(array, points[array], pieces)
            elif array in wanted:
                pieces = pieces[wanted[array][pieces]]
                _draw(batch, program.variable_of[array], points[array], starts[array], pieces, rng, amend, failed)
        # What was derived from these nodes before they were drawn is out of date.
        for stale in [array for array in batch.values if array.is_derived and array not in group]:
            del batch.values[stale]


def undrawn_places(graph: FactorGraph, factor: Factor) -> Numbers:
    """Those of a factor's instances that give a forward draw a weight, rather than a value."""
    points = graph.instances(factor)
    if not factor.owner:
        return np.arange(len(points))
    array = factor.owner.stored
    return np.flatnonzero(any_in_piece(graph.store, array, ~graph.unknown(array))[points.indices[INSTANCE]])


def require_possible(graph: FactorGraph, factor: Factor, places: Numbers) -> float:
    """For instances that depend on no unknown. Gives the log of their product."""
    logs = Batch(graph.store, 1).table(factor.term, graph.instances(factor).select(places))[:, 0]
    for place in places[~(logs > -np.inf)][:1]:
        raise ImpossibleEvidence(f"{graph.describe(factor, place)} is impossible, given the evidence", factor.span)
    return float(logs.sum())


def _draw(
    batch: Batch,
    node: Variable,
    instances: Points,
    starts: Numbers,
    pieces: Numbers,
    rng: np.random.Generator,
    amend: Amend | None,
    failed: Numbers | None,
) -> None:
    law, values, hidden = node.law, batch.values[node.stored], batch.store.hidden(node.stored)
    cases = instances.select(pieces.repeat(batch.size)).reading(batch.read)
    cases = cases.with_index(DRAW, np.tile(np.arange(batch.size), pieces.size))
    widths = (starts[pieces + 1] - starts[pieces]).repeat(batch.size)
    firsts, done = starts[pieces].repeat(batch.size), 0
    for chunk in cases.chunks(max(_longest_vector(node, instances), int(widths.max(initial=1)))):
        width, first, draws = widths[done : done + len(chunk)], firsts[done : done + len(chunk)], chunk.indices[DRAW]
        done += len(chunk)
        drawn = law.draw(chunk, rng) if law else np.full(len(chunk), np.nan)
        if law and node.domain and not law.domain and node.domain.first is not None:
            drawn = drawn - chunk(node.domain.first)
        if law and law.is_vector:
            drawn = np.broadcast_to(drawn.reshape(len(chunk), -1), (len(chunk), width.max()))
            drawn = drawn[np.arange(width.max()) < width[:, None]]
            first, draws = ranges(first, width), draws.repeat(width)
        if amend:
            drawn = amend(node, first, drawn)
        if failed is not None and (lost := np.isnan(drawn)).any():
            failed[draws[lost]] = True
            # Any value of its type will do, so that its children can be drawn.
            drawn = np.where(lost, np.clip(1.0, *batch.store.limits(node.stored)), drawn)
        for address in first[np.isnan(drawn) & hidden[first]][:1]:
            name = batch.store.element_name(node.name, node.axes, address)
            cure = "it has no proper distribution there, or its parents gave it impossible arguments"
            raise ModelError(f"`{name}` cannot be drawn", node.span, cure)
        is_hidden = hidden[first]
        values[first[is_hidden], draws[is_hidden]] = drawn[is_hidden]


def _longest_vector(node: Variable, instances: Points) -> int:
    parts = [part for part in node.law.parts() if isinstance(part, Basic)] if node.law else []
    vectors = [argument for part in parts for argument in part.arguments if isinstance(argument, Vector)]
    return max(
        (int(instances(vector.size).max(initial=1)) for vector in vectors if not vector.size.is_random), default=1
    )
