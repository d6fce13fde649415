"""The numbers of a chain: a matrix for each kind of step, a signature for each step, and the inputs."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from ppl.backends.linear.affine import NotAffine
from ppl.backends.linear.chain.frame import Square
from ppl.backends.linear.chain.kernels.dense import LANES, padded
from ppl.backends.linear.chain.layout import Kinds, Layout, Loops, inside, marked
from ppl.data.derived import Batch
from ppl.data.store import Store
from ppl.errors import Intractable
from ppl.ir.arrays import Loop
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term

_MOST_COEFFICIENTS = 1 << 28


class Templates(NamedTuple):
    """`cells` has, for each kind of step, its rows with the `active` ones first, and then its derived columns."""

    cells: Numbers
    active: Numbers
    # How many of the active rows each square has.
    by_square: Numbers


class System(NamedTuple):
    """The arguments of the kernel that do not depend on the observed values."""

    layout: Layout
    templates: Templates
    shape: Numbers
    signatures: Numbers
    keys: Numbers
    has_flat: bool


def _slopes(layout: Layout, term: Term, points: Points, loops: Loops) -> Numbers:
    """An affine term's coefficient of each column, along a new last axis. NaN if it reads what no column holds."""
    varies, op, args = layout.frame.varies, term.op, term.args
    columns = np.arange(layout.column_count)
    if not varies(term):
        given = layout.as_input(term, loops)
        if given not in layout.inputs:
            return np.asarray(points(term)[..., None] * (columns == layout.unit))
        turn = np.zeros((), dtype=np.int64)
        for over, size in given.loops:
            turn = turn * points(size) + points.indices[over]
        return np.asarray((columns == (layout.inputs[given] + turn)[..., None]) * 1.0)
    if op == "load":
        codes = layout.codes(term, points)[..., None]
        return np.where(codes < 0, np.nan, columns == layout.columns[term.value].ravel()[codes])
    if op == "sum":
        loop = Loop(term.value, args[0])
        return _summed(layout, args[1], inside(points, (loop,)), (*loops, loop))
    if op in ("mul", "weigh", "div"):
        factor, other = args[::-1] if varies(args[0]) else args
        scale, slopes = points(factor)[..., None], _slopes(layout, other, points, loops)
        return np.asarray(slopes / scale if op == "div" else slopes * scale)
    if op == "if":
        taken = points(args[0])[..., None]
        if taken.all() or not taken.any():
            return _slopes(layout, args[1 if taken.all() else 2], points, loops)
        return np.where(taken, *(_slopes(layout, arg, points, loops) for arg in args[1:]))
    parts = [_slopes(layout, arg, points, loops) for arg in args]
    return np.asarray(-parts[0] if op == "neg" else parts[0] + parts[1] if op == "add" else parts[0] - parts[1])


def _summed(layout: Layout, body: Term, points: Points, loops: Loops) -> Numbers:
    """Over the first axis, as a product of matrices where it is one."""
    varies, rank = layout.frame.varies, len(points.shape)

    def spread(values: Numbers, rank: int) -> Numbers:
        values = values.reshape((1,) * (rank - values.ndim) + values.shape)
        return np.broadcast_to(values, points.shape[:1] + values.shape[1:])

    if body.op != "mul" or not varies(body):
        return np.asarray(spread(_slopes(layout, body, points, loops), rank + 1).sum(axis=0))
    factor, other = body.args[::-1] if varies(body.args[0]) else body.args
    scales, slopes = spread(points(factor), rank), spread(_slopes(layout, other, points, loops), rank + 1)
    if slopes.shape[1] == 1:
        return np.moveaxis(np.moveaxis(scales, (0, 1), (-1, -2)) @ np.moveaxis(slopes[:, 0], 0, -2), -2, 0)
    return np.asarray(np.einsum("j...,j...c->...c", scales, slopes))


def _rows(batch: Batch, layout: Layout, square: Square) -> tuple[Numbers, Numbers]:
    """With shape (kinds, rows, columns), and which rows count. It is worked out only for its own kinds."""
    own = layout.kinds[square]
    points = inside(layout.points(batch, own.firsts), square.loops)
    weights = points.full(square.weight)[..., None]
    rows = np.where(weights == 0, 0, _slopes(layout, square.term, points, square.loops) * np.sqrt(weights))
    if not np.isfinite(rows).all():
        raise NotAffine
    rows = rows.transpose(*range(rows.ndim - 2, -1, -1), -1).reshape(points.shape[-1], -1, layout.column_count)
    kinds = (own.firsts.size * np.arange(batch.size)[:, None] + own.of_step[layout.joint_kinds.firsts]).ravel()
    return rows[kinds], (weights.T.reshape(rows.shape[:2]) != 0)[kinds]


def _derived(batch: Batch, layout: Layout) -> Numbers:
    """For each kind, each derived column in terms of the others."""
    frame, firsts, columns = layout.frame, np.tile(layout.joint_kinds.firsts, batch.size), layout.unit + 1
    derived = np.zeros((firsts.size, layout.column_count - columns, layout.column_count))
    for array, own in layout.columns.items() if derived.size else ():
        rows = own[0] - columns
        if array in frame.definitions:
            derived[:, rows] = _rows(batch, layout, frame.definitions[array])[0]
        elif rows[0] >= 0:
            derived[:, rows, layout.fresh[array]] = 1
            if array in layout.observed:
                derived[:, rows, layout.observed[array]] = 1
        if frame.is_static(array):
            derived[:, rows, own[1]] += ~np.broadcast_to(layout.present[array], layout.steps)[firsts, None]
    # One `let` may read another in the same step, but never itself.
    solved, links = derived[..., :columns], derived[..., columns:]
    for _ in range(derived.shape[1].bit_length()):
        if links.any():
            solved, links = solved + links @ solved, links @ links
    return solved


def templates_of(batch: Batch, layout: Layout) -> Templates:
    """The kinds of each draw follow those of the last."""
    count, columns = batch.size * layout.joint_kinds.firsts.size, layout.unit + 1
    if count * layout.row_count * layout.column_count > _MOST_COEFFICIENTS:
        raise Intractable(f"its steps have over {_MOST_COEFFICIENTS:,} different coefficients")
    derived, parts = _derived(batch, layout), [_rows(batch, layout, square) for square in layout.squares]
    counts = np.concatenate([np.zeros((count, 0), dtype=bool), *(counts for _, counts in parts)], axis=1)
    rows = np.concatenate([np.zeros((count, 0, layout.column_count)), *(rows for rows, _ in parts)], axis=1)
    rows = rows[..., :columns] + rows[..., columns:] @ derived if derived.size else rows
    active, owners = counts.sum(axis=1), np.array([counts.sum(axis=1) for _, counts in parts])
    height = int(active.max())
    cells = np.zeros(count * (height + derived.shape[1]) * columns + LANES)[:-LANES].reshape(count, -1, columns)
    cells[:, :height][np.arange(height) < active[:, None]], cells[:, height:] = rows[counts], derived
    return Templates(cells, active, owners)


def _has_flat(store: Store, layout: Layout, templates: Templates) -> bool:
    """Whether some unknown has no density of its own."""
    held, uses = dict.fromkeys(layout.frame.nodes, 0), np.bincount(layout.joint_kinds.of_step)
    for square, counts in zip(layout.squares, templates.by_square):
        if square.factor and square.factor.owner and square.factor.owner.stored in held:
            held[square.factor.owner.stored] += int(counts @ uses)
    return any(count < store.count(array.axes) for array, count in held.items())


def signatures_of(store: Store, layout: Layout) -> tuple[Numbers, Numbers]:
    """Each step's signature; and those, with no count of rows yet."""
    gaps = {array: layout.by_step(array, store.hidden(array)) for array in layout.partial}
    marks = marked(layout.marks, layout.ended) if layout.ended.any() else layout.marks
    for mask in gaps.values():
        marks = marked(marks, mask.T)
    keys, firsts = layout.joint_kinds if marks is layout.marks else Kinds.of(marks)
    hidden = np.zeros((firsts.size, layout.fresh_count), dtype=np.int64)
    for array, columns in layout.fresh.items():
        present = np.broadcast_to(layout.present[array], layout.steps)
        hidden[:, columns] = gaps[array][firsts] if array in gaps else present[firsts, None]
    kinds = layout.joint_kinds.of_step[firsts]
    return keys, np.column_stack([kinds, kinds, layout.ended[firsts], hidden])


def system_of(store: Store, layout: Layout, templates: Templates, keys: Numbers, signatures: Numbers) -> System:
    fresh, slots, columns, picks = layout.fresh_count, layout.slot_count, layout.unit + 1, layout.picks
    signatures = signatures.copy()
    signatures[:, 1] = templates.active[signatures[:, 0]]
    rows, derived, outputs = int(templates.active.max()), layout.column_count - columns, picks.size - slots
    left = max(0, int((signatures[:, 1] - signatures[:, 3:].sum(axis=1)).max()) + slots)
    reads_slots = ((picks >= fresh) & (picks < fresh + slots)).any() or templates.cells[
        :, rows:, fresh : fresh + slots
    ].any()
    # Wide enough for any pass, and an odd number of cache lines so that a column's cells do not evict each other.
    stride = (
        padded(max(columns + fresh + 2 * slots, layout.column_count, rows + slots + fresh + left, picks.size)) + LANES
        | LANES
    )
    height = max(rows + slots, layout.column_count + 2 * slots)
    has_flat = _has_flat(store, layout, templates)
    sizes = fresh, slots, columns - fresh - slots, derived, rows, left, outputs, has_flat, reads_slots
    return System(layout, templates, np.array([*sizes, stride, height, *picks]), signatures, keys, has_flat)


def inputs_of(batch: Batch, system: System) -> Numbers:
    """With a row for each step, of the one draw. A gap is NaN."""
    layout, store = system.layout, batch.store
    parts = [layout.by_step(array, store.values(array)) for array in layout.partial]
    for given, first in layout.inputs.items():
        if given in layout.whole_inputs and given.term.value not in batch.values:
            parts.append(store.values(given.term.value).reshape(layout.steps, -1))
            continue
        values = layout.table(layout.points(batch), given.term, given.loops)
        if not (is_finite := np.isfinite(values)).all():
            # That does no harm in a branch that is not taken.
            steps, columns = np.nonzero(~is_finite)
            if system.templates.cells[layout.joint_kinds.of_step[steps], :, first + columns].any():
                raise NotAffine
            values = np.where(is_finite, values, 0)
        parts.append(values)
    found = parts[0] if len(parts) == 1 else np.concatenate([np.zeros((layout.steps, 0)), *parts], axis=1)
    return np.ascontiguousarray(found, dtype=np.float64)
