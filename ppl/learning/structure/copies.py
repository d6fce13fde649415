"""Columns that repeat another under other labels, such as a code and its name."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from ppl.learning.structure.limits import Limits
from ppl.learning.structure.sample import Sample


def copies_in(sample: Sample) -> dict[int, int]:
    """Each copy, and the first variable that it repeats."""
    found, alike = {}, dict[tuple[int, int], list[int]]()
    for variable, (size, column) in enumerate(zip(sample.sizes, sample.columns)):
        others = alike.setdefault((size, hash(np.packbits(column == column[0]).tobytes())), []) if size else []
        for other in others:
            if _are_relabelled(sample, variable, other):
                found[variable] = other
                break
        else:
            others.append(variable)
    return found


def _are_relabelled(sample: Sample, first: int, second: int) -> bool:
    for source, target in ((first, second), (second, first)):
        labels = np.zeros(256, dtype=np.uint8)
        labels[sample.columns[source]] = sample.columns[target]
        if (labels[sample.columns[source]] != sample.columns[target]).any():
            return False
    return bool((sample.is_gap(first) == sample.is_gap(second)).all())


def as_leaves(limits: Limits, copies: dict[int, int]) -> Limits:
    """Any edge fits a copy as well as its original, so ties would scatter the edges between them. Unless the limits
    tell the two apart, the copy hangs from the original alone.
    """
    allowed, possible = limits.allowed.copy(), limits.possible | np.eye(len(limits.required), dtype=bool)
    for copy, original in copies.items():
        are_alike = (possible[copy] == possible[original]).all() and (possible[:, copy] == possible[:, original]).all()
        if are_alike and not limits.required[copy] and not any(copy in parents for parents in limits.required):
            allowed[copy], allowed[:, copy] = False, False
            allowed[copy, original] = True
    return replace(limits, allowed=allowed)
