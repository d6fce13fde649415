"""The score of a family: a child, which comes first, and its parents."""

from __future__ import annotations

import math

from ppl.learning.structure.kernels.counting import index_rows
from ppl.learning.structure.kernels.layout import (
    CONTINUOUS,
    COUNT,
    EDGE_PENALTY,
    INDEXED,
    KEYS,
    MEMO_KEYS,
    MEMO_SCORES,
    MEMO_SIZE,
    MOMENTS,
    MOST_CELLS,
    NUMBER_PENALTY,
    PLACES,
    PRIOR_ROWS,
    ROW_CELLS,
    ROWS,
    SCORE,
    SETTINGS,
    SIZES,
    TABLE,
    TOTAL,
    USED_PENALTY,
    VALUES,
    VARIABLES,
    WEIGHTS,
    WORK,
)
from ppl.native.kernel import Kernel
from ppl.native.pointers import Bytes, Doubles, Ints, call, doubles_at, helper, int32s_at, ints_at, shifted

# As a share of a column's own variance. It keeps an exact function of the parents from scoring infinitely well.
LEAST_VARIANCE = 1e-12
# A regression needs this many more rows than it has slopes. With fewer, the child's overall law stands in for it.
SPARE_ROWS = 3
_STIRLING_FROM = 8
_HALF_LOG_TWO_PI = 0.5 * math.log(2 * math.pi)
_PROBES = 4


@helper
def _log_gamma(x: float) -> float:
    """Good to 1e-9, and several times as quick as the library's."""
    product = 1.0
    while x < _STIRLING_FROM:
        product, x = product * x, x + 1
    square = 1 / (x * x)
    series = (x - 0.5) * math.log(x) - x + _HALF_LOG_TWO_PI + (1 / 12 - square * (1 / 360 - square / 1260)) / x
    return series if product == 1.0 else series - math.log(product)


@helper
def _table_score(table: Doubles, size: int, cases: int, settings: Doubles) -> float:
    """table: (size, cases). BDeu, or the log likelihood. A number is used if its cell is not empty."""
    case_prior = settings[PRIOR_ROWS] / cases
    cell_prior, score, used = case_prior / size, 0.0, 0.0
    for_case, for_cell = (_log_gamma(case_prior), _log_gamma(cell_prior)) if case_prior else (0.0, 0.0)
    for case in range(cases):
        total = 0.0
        for state in range(size):
            seen = table[state * cases + case]
            if seen > 0:
                score += _log_gamma(seen + cell_prior) - for_cell if case_prior else seen * math.log(seen)
                total, used = total + seen, used + min(seen, 1.0)
        if total > 0:
            score -= _log_gamma(total + case_prior) - for_case if case_prior else total * math.log(total)
            used -= min(total, 1.0)
    return float(score - settings[USED_PENALTY] * used - settings[NUMBER_PENALTY] * cases * (size - 1))


@helper
def _regression_score(moments: Doubles, width: int) -> float:
    """moments: (width, width), lower sums of products of 1, the parents and last the child. They are overwritten."""
    total, last = moments[0], width * width - 1
    if total < width - 2 + SPARE_ROWS:
        return float(-0.5 * moments[last])
    for pivot in range(width - 1):
        square = moments[pivot * width + pivot]
        for row in range(pivot + 1, width if square > LEAST_VARIANCE * total else 0):
            slope = moments[row * width + pivot] / square
            for column in range(pivot + 1, row + 1):
                moments[row * width + column] -= slope * moments[column * width + pivot]
    return -0.5 * float(total) * (1 + math.log(max(moments[last] / total, LEAST_VARIANCE)))


@helper
def _gaussian_score(sample: Ints, family: Ints, length: int, cases: int) -> float:
    """One regression for each of the `cases` of the discrete parents."""
    table, sizes, rows = doubles_at(sample[TABLE]), ints_at(sample[SIZES]), sample[ROWS]
    # The rows of VALUES to use, kept after the family. The first is all ones.
    places, width = shifted(family, length), 1
    places[0] = 0
    for at in range(length - 1, -1, -1):
        if not sizes[family[at]]:
            places[width], width = ints_at(sample[PLACES])[family[at]], width + 1
    area = width * width
    if cases * area > sample[MOST_CELLS] or (length > 1 and rows < width + SPARE_ROWS):
        return -math.inf
    if cases == 1:
        for at in range(area):
            table[at] = doubles_at(sample[MOMENTS])[places[at // width] * sample[CONTINUOUS] + places[at % width]]
    else:
        sample[INDEXED] = 0
        index_rows(sample, family, length)
        row_cells, values, weights = (
            int32s_at(sample[ROW_CELLS]),
            doubles_at(sample[VALUES]),
            doubles_at(sample[WEIGHTS]),
        )
        for at in range(cases * area):
            table[at] = 0.0
        for row in range(rows):
            moments = shifted(table, row_cells[row] * area)
            for first in range(width):
                value = values[places[first] * rows + row] * (weights[row] if sample[WEIGHTS] else 1.0)
                for second in range(first + 1):
                    moments[first * width + second] += value * values[places[second] * rows + row]
        sample[WORK] += rows * area
    score = 0.0
    for case in range(cases):
        score += _regression_score(shifted(table, case * area), width)
    return score


@Kernel
def score(sample: Ints, family: Ints, length: int, key: int) -> float:
    """Remembered under `key`, which is the sum of the parents' KEYS and the child's, from the second row of those.

    `family` has room for twice its length, and one more. The score is -inf for a table that is too large.
    """
    keys, scores, slot = ints_at(sample[MEMO_KEYS]), doubles_at(sample[MEMO_SCORES]), key & (sample[MEMO_SIZE] - 1)
    sample[WORK] += 8
    for _ in range(_PROBES):
        if keys[slot] == key:
            return float(scores[slot])
        if not keys[slot]:
            break
        slot = (slot + 1) & (sample[MEMO_SIZE] - 1)
    sizes, settings, cases, slopes = ints_at(sample[SIZES]), doubles_at(sample[SETTINGS]), 1, 0
    size = sizes[family[0]]
    for at in range(1, length):
        cases, slopes = cases * max(sizes[family[at]], 1), slopes + (sizes[family[at]] == 0)
        if cases * max(size, 1) > sample[MOST_CELLS]:
            return -math.inf
    if size:
        call(sample[COUNT], sample, family, length, cases * size)
        found = _table_score(doubles_at(sample[TABLE]), size, cases, settings)
    else:
        # BDeu has no counterpart here, so BIC stands in.
        penalty = (
            0.5 * math.log(settings[TOTAL])
            if settings[PRIOR_ROWS]
            else settings[NUMBER_PENALTY] + settings[USED_PENALTY]
        )
        found = _gaussian_score(sample, family, length, cases) - penalty * cases * (slopes + 2)
    sample[WORK] += 100 + 16 * cases * size
    keys[slot], scores[slot] = key, found - settings[EDGE_PENALTY] * (length - 1)
    return float(scores[slot])


@Kernel
def toggle(sample: Ints, family: Ints, length: int, wanted: Bytes, gains: Doubles) -> float:
    """Gives the family's score, and the `gains` from dropping each `wanted` parent or adding each other variable."""
    keys, variables = ints_at(sample[KEYS]), sample[VARIABLES]
    key = keys[variables + family[0]]
    for at in range(1, length):
        key += keys[family[at]]
    whole = call(sample[SCORE], sample, family, length, key)
    for variable in range(variables):
        is_new = wanted[variable] != 0
        for at in range(length):
            is_new &= family[at] != variable
        family[length] = variable
        gains[variable] = (
            call(sample[SCORE], sample, family, length + 1, key + keys[variable]) - whole if is_new else -math.inf
        )
    for at in range(1, length):
        parent = family[at]
        if wanted[parent]:
            last, family[at] = family[length - 1], family[length - 1]
            gains[parent] = call(sample[SCORE], sample, family, length - 1, key - keys[parent]) - whole
            family[length - 1], family[at] = last, parent
    return whole
