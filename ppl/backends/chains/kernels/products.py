"""Rows times tables, for one stream of steps or for several abreast.

`like` is a vector of the kernel's own width. One that is narrower than the widest holds a whole row.
"""

from __future__ import annotations

from ppl.backends.chains.kernels.blocks import ABREAST
from ppl.native import simd
from ppl.native.pointers import Doubles, helper, shifted
from ppl.native.simd import Vector

# With this many lanes a kernel takes any number of states. With fewer, they fit in one vector and stay in registers.
WIDEST = 16
# The streams, the slots between one's links and the next's, and a table's height and width.
Shape = tuple[int, int, int, int]


@helper
def scale(row: Doubles, width: int, factor: float, like: Vector) -> None:
    for at in range(0, width, WIDEST):
        simd.store(row, at, simd.load(row, at, like) * factor)


@helper
def total(row: Doubles, width: int, like: Vector) -> float:
    sums = simd.load(row, 0, like)
    for at in range(WIDEST, width, WIDEST):
        sums += simd.load(row, at, like)
    return float(simd.total(sums))


@helper
def _times(weights: Doubles, table: Doubles, height: int, width: int, like: Vector) -> Vector:
    """Some columns of a row times a table, in four sums that need not wait for each other."""
    a, b = weights[0] * simd.load(table, 0, like), weights[1] * simd.load(table, width, like)
    if height == 2:
        return a + b
    c, d = weights[2] * simd.load(table, 2 * width, like), weights[3] * simd.load(table, 3 * width, like)
    for i in range(4, height, 4):
        a += weights[i] * simd.load(table, i * width, like)
        b += weights[i + 1] * simd.load(table, (i + 1) * width, like)
        c += weights[i + 2] * simd.load(table, (i + 2) * width, like)
        d += weights[i + 3] * simd.load(table, (i + 3) * width, like)
    return (a + b) + (c + d)


@helper
def _times_abreast(rows: Doubles, table: Doubles, height: int, width: int, out: Doubles, like: Vector) -> None:
    for at in range(0, width, WIDEST):
        a = b = c = d = like
        for i in range(height):
            found = simd.load(table, i * width + at, like)
            a, b = a + rows[i] * found, b + rows[width + i] * found
            c, d = c + rows[2 * width + i] * found, d + rows[3 * width + i] * found
        for stream, sums in enumerate((a, b, c, d)):
            simd.store(out, stream * width + at, sums)


@helper
def multiply(rows: Doubles, tables: Doubles, links: Doubles, shape: Shape, out: Doubles, like: Vector) -> None:
    """Each stream's row times the table that its link names. They nearly always name the same."""
    streams, apart, height, width = shape
    if streams == ABREAST:
        _times_abreast(rows, shifted(tables, int(links[0]) * height * width), height, width, out, like)
    for stream in range(streams):
        if streams != ABREAST or links[stream * apart] != links[0]:
            row, table = shifted(rows, stream * width), shifted(tables, int(links[stream * apart]) * height * width)
            for at in range(0, width, WIDEST):
                simd.store(out, stream * width + at, _times(row, shifted(table, at), height, width, like))


@helper
def add_products(rows: Doubles, others: Doubles, links: Doubles, shape: Shape, sums: Doubles, like: Vector) -> None:
    """To the table that its link names, each stream adds its row as a column, times its other row."""
    streams, apart, height, width = shape
    if streams == ABREAST and links[0] == links[apart] == links[2 * apart] == links[3 * apart]:
        table = shifted(sums, int(links[0]) * height * width)
        for at in range(0, width, WIDEST):
            a, b = simd.load(others, at, like), simd.load(others, width + at, like)
            c, d = simd.load(others, 2 * width + at, like), simd.load(others, 3 * width + at, like)
            for i in range(height):
                found = simd.load(table, i * width + at, like) + rows[i] * a + rows[width + i] * b
                simd.store(table, i * width + at, found + rows[2 * width + i] * c + rows[3 * width + i] * d)
        return
    for stream in range(streams):
        table = shifted(sums, int(links[stream * apart]) * height * width)
        for i in range(height):
            for at in range(0, width, WIDEST):
                found = rows[stream * width + i] * simd.load(others, stream * width + at, like)
                simd.store(table, i * width + at, simd.load(table, i * width + at, like) + found)
