"""Affine functions of numbered variables, as the rows of a sparse matrix."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ppl.ir.evaluate import ranges, row_numbers
from ppl.ir.operations import Numbers
from ppl.networks.structure import starts_of


class Rows(NamedTuple):
    """Each row's variables ascend, and none has the coefficient 0."""

    starts: Numbers
    variables: Numbers
    coefficients: Numbers
    offsets: Numbers

    @staticmethod
    def of(rows: Numbers, variables: Numbers, coefficients: Numbers, offsets: Numbers) -> Rows:
        """From entries in any order. Those in the same place add up."""
        keys = rows * (variables.max(initial=0) + 1) + variables
        order = keys.argsort(kind="stable")
        firsts = np.flatnonzero(np.diff(keys[order], prepend=-1))
        sums = np.add.reduceat(coefficients[order], firsts)
        kept = order[firsts[sums != 0]]
        return Rows(
            starts_of(np.bincount(rows[kept], minlength=offsets.size)), variables[kept], sums[sums != 0], offsets
        )

    @staticmethod
    def stacked(parts: Sequence[Rows]) -> Rows:
        none = np.zeros(0, dtype=np.int64)
        columns = zip((none, none, np.zeros(0), np.zeros(0)), *((part.lengths, *part[1:]) for part in parts))
        lengths, variables, coefficients, offsets = map(np.concatenate, columns)
        return Rows(starts_of(lengths), variables, coefficients, offsets)

    @property
    def lengths(self) -> Numbers:
        return np.diff(self.starts)

    @property
    def owners(self) -> Numbers:
        """The row of each entry."""
        return row_numbers(self.starts)

    def take(self, rows: Numbers) -> Rows:
        lengths = self.starts[rows + 1] - self.starts[rows]
        entries = ranges(self.starts[rows], lengths)
        return Rows(starts_of(lengths), self.variables[entries], self.coefficients[entries], self.offsets[rows])

    def plus(self, other: Rows, times: float) -> Rows:
        return Rows.of(
            np.append(self.owners, other.owners),
            np.append(self.variables, other.variables),
            np.append(self.coefficients, times * other.coefficients),
            self.offsets + times * other.offsets,
        )

    def at(self, values: Numbers) -> Numbers:
        return np.asarray(
            self.offsets + np.bincount(self.owners, self.coefficients * values[self.variables], self.offsets.size)
        )
