"""Matching each draw's labels to a reference, and renaming them."""

from __future__ import annotations

import math

from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, doubles_at, helper, shifted


@helper
def _assign(costs: Doubles, size: int, owners: Ints, reals: Doubles, marks: Ints) -> None:
    """The cheapest way to give each column a row of its own, by shortest augmenting paths.

    Column `size` is where the row that is being placed waits. Every cost must be finite.
    """
    row_prices, column_prices, slack = reals, shifted(reals, size + 1), shifted(reals, 2 * size + 2)
    previous, is_reached = marks, shifted(marks, size + 1)
    for at in range(size + 1):
        owners[at], row_prices[at], column_prices[at] = -1, 0.0, 0.0
    for row in range(size):
        for at in range(size + 1):
            slack[at], is_reached[at] = math.inf, 0
        owners[size], column = row, size
        while owners[column] >= 0:
            is_reached[column], owner, step, nearest = 1, owners[column], math.inf, 0
            for at in range(size):
                if not is_reached[at]:
                    cost = costs[owner * size + at] - row_prices[owner] - column_prices[at]
                    if cost < slack[at]:
                        slack[at], previous[at] = cost, column
                    if slack[at] < step:
                        step, nearest = slack[at], at
            for at in range(size + 1):
                if is_reached[at]:
                    row_prices[owners[at]] += step
                    column_prices[at] -= step
                else:
                    slack[at] -= step
            column = nearest
        while column != size:
            owners[column] = owners[previous[column]]
            column = previous[column]


@Kernel
def assign(costs: Doubles, size: int, owners: Ints, reals: Doubles, marks: Ints) -> float:
    """Leaves in `owners` (size + 1) the row of `costs` (size, size) that each column gets."""
    _assign(costs, size, owners, reals, marks)
    return 0.0


@Kernel
def match(
    draws: int,
    size: int,
    traits: Doubles,
    width: int,
    means: Doubles,
    weights: Doubles,
    members: Ints,
    count: int,
    surprises: Doubles,
    names: Ints,
    reals: Doubles,
    marks: Ints,
) -> float:
    """Leaves in `names` (draws, size) the reference's name for each of a draw's labels.

    `traits` (draws, size, width) are compared with `means` under `weights`, both (size, width). `members`
    (draws, count) are labels, and `surprises` (count, size) the cost of each having each name.
    """
    costs, owners = shifted(reals, 3 * size + 3), shifted(marks, 2 * size + 2)
    for draw in range(draws):
        for label in range(size):
            own = shifted(traits, (draw * size + label) * width)
            for name in range(size):
                cost = 0.0
                for at in range(width):
                    cost += (own[at] - means[name * width + at]) ** 2 * weights[name * width + at]
                costs[label * size + name] = cost
        for member in range(count):
            row = shifted(costs, members[draw * count + member] * size)
            for name in range(size):
                row[name] += surprises[member * size + name]
        _assign(costs, size, owners, reals, marks)
        for name in range(size):
            names[draw * size + owners[name]] = name
    return 0.0


@Kernel
def relabel(
    address: int,
    row_stride: int,
    draw_stride: int,
    draws: int,
    size: int,
    names: Ints,
    groups: Ints,
    group_count: int,
    valued: Ints,
    valued_count: int,
    spare: Doubles,
) -> float:
    """In place, in the doubles at `address`. Each of `groups` lists a row for each label; rows in `valued` hold one."""
    for draw in range(draws):
        column, own = shifted(doubles_at(address), draw * draw_stride), shifted(names, draw * size)
        moved = 0
        for label in range(size):
            moved += own[label] != label
        for group in range(group_count if moved else 0):
            rows = shifted(groups, group * size)
            for label in range(size):
                spare[own[label]] = column[rows[label] * row_stride]
            for label in range(size):
                column[rows[label] * row_stride] = spare[label]
        for at in range(valued_count if moved else 0):
            column[valued[at] * row_stride] = own[int(column[valued[at] * row_stride])]
    return 0.0
