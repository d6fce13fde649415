"""Flat arrays in the shapes, and with the labels, that users see."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from ppl.compiler.program import Tensor
from ppl.data.entries import objects
from ppl.data.placing import show_part
from ppl.data.store import Store
from ppl.ir.arrays import Axis, Domain
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers


def arrange(flat: Numbers, axes: tuple[Axis, ...], store: Store, leading: int = 0) -> Any:
    """`flat` has the elements along its first axis. Its last `leading` axes go first in the result.

    Ragged axes give nested lists of arrays, and a lone value a Python one.
    """

    if not axes and flat.ndim == leading + 1:
        return flat[0] if leading else flat.item()

    def finish(array: Numbers) -> Any:
        array = np.moveaxis(array, range(-leading, 0), range(leading)) if leading else array
        return array if array.ndim else array.item()

    ragged = max((depth + 1 for depth, axis in enumerate(axes) if axis.is_ragged), default=0)
    inner = (*store.shape(axes[ragged:]), *flat.shape[1:])
    if not ragged:
        return finish(flat.reshape(inner))
    rows: Any = flat.reshape(store.count(axes[:ragged]), *inner)
    for depth in range(ragged, 1, -1):
        wrap: Callable[[Any], Any] = finish if depth == ragged else list
        rows = [wrap(rows[start:stop]) for start, stop in pairwise(store.row_starts(axes[:depth]).tolist())]
    return rows


def as_written(values: Numbers, value: Tensor, store: Store) -> Numbers:
    """Stored numbers as the labels, Booleans or integers that they stand for."""
    if value.domain is None:
        return values.astype(np.float64 if value.term.kind == "real" else np.int64, copy=False)
    labels = labels_of(value.domain, store)
    is_own_position = (
        values.size > labels.size and labels.dtype.kind == "i" and (labels == np.arange(labels.size)).all()
    )
    return values.astype(np.int64) if is_own_position else labels.take(values.astype(np.intp))


def labels_of(domain: Domain, store: Store) -> Numbers:
    return label_array(store.members(domain))


def label_array(labels: Sequence[Any]) -> Numbers:
    if isinstance(labels, range):
        return np.arange(labels.start, labels.stop, labels.step)
    return np.array(labels) if len(set(map(type, labels))) == 1 else objects(labels)


def element_names(name: str, axes: tuple[Axis, ...], store: Store, addresses: Numbers) -> list[str]:
    if axes and axes[0].domain.is_literal and axes[0].domain.members:
        # Several values that were asked for together, each under its own name.
        return [str(axes[0].domain.members[address]) for address in addresses]
    if not axes:
        return [name] * len(addresses)
    points, columns = store.instances(axes).select(addresses), list[Iterable[str]]()
    for axis in axes:
        positions, domain = points.indices[axis.over], axis.domain
        if domain.members is None and domain.first is not None:
            columns.append(map(str, (points.full(domain.first) + positions).tolist()))
        elif isinstance(members := store.members(domain), range):
            columns.append(map(str, (members.start + members.step * positions).tolist()))
        else:
            places = positions.tolist()
            columns.append(map({at: show_label(members[at]) for at in set(places)}.__getitem__, places))
    opening = show_part(name, [0]).removesuffix("0]")
    return [f"{opening}{subscripts}]" for subscripts in map(", ".join, zip(*columns))]
