"""Putting an entry's cells into a variable's flat array, and checking them against its type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from ppl.compiler.declarations import SUPPORTS, TYPES
from ppl.compiler.program import Variable
from ppl.data.cells import BAD, as_numbers, as_positions, is_gap
from ppl.data.domains import OpenDomain
from ppl.data.entries import Entry, Level
from ppl.distributions.family import MATRICES, SUM_TOLERANCE
from ppl.errors import DataError, counted, did_you_mean, listing
from ppl.ir.arrays import Axis, Domain, Members, flat_address
from ppl.ir.evaluate import Points, row_numbers
from ppl.ir.labels import show_element, show_label, show_literal, show_number
from ppl.ir.matrices import SYMMETRY_TOLERANCE, apply_to_matrices
from ppl.ir.operations import LARGEST_INTEGER, Numbers

_RUN = 1 << 16


class Layout(Protocol):
    """The sizes and labels of axes, once there is data."""

    def origin(self) -> Points: ...
    def count(self, axes: tuple[Axis, ...]) -> int: ...
    def row_starts(self, axes: tuple[Axis, ...]) -> Numbers: ...
    def members(self, domain: Domain, at: Points | None = None) -> Members: ...
    def open_domain(self, name: str) -> OpenDomain: ...
    def element_name(self, name: str, axes: tuple[Axis, ...], address: int) -> str: ...


def place(entry: Entry, variable: Variable, layout: Layout) -> Numbers:
    """The variable's elements as numbers or positions, NaN where the entry has none."""
    axes, domain = variable.axes, variable.domain
    addresses = _addresses(entry, variable, layout)
    if domain:
        values = as_positions(entry.cells, layout.members(domain), entry.table is not None)
    else:
        values = as_numbers(entry.cells, entry.uses_decimal_comma)
    for first in range(0, values.size, _RUN):
        wrong = values[first : first + _RUN] == BAD if domain else _outside_type(values[first : first + _RUN], variable)
        if not wrong.any():
            continue
        cell = first + int(wrong.argmax())
        element = layout.element_name(variable.name, axes, cell if addresses is None else addresses[cell])
        found = entry.cells[cell : cell + 1].tolist()[0]
        raise _bad_value(f"`{element}`{entry.place(cell)}", found, values[cell], variable, layout)
    if addresses is None:
        return values
    flat, is_given = np.full(layout.count(axes), np.nan), np.zeros(layout.count(axes), dtype=bool)
    is_given[addresses] = True
    if np.count_nonzero(is_given) == addresses.size:
        flat[addresses] = values
        return flat
    present = ~np.isnan(values)
    flat[addresses[present]] = values[present]
    clashes = present & (flat[addresses] != values)
    if not entry.may_repeat:
        clashes |= np.bincount(addresses, minlength=flat.size)[addresses] > 1
    for cell in np.flatnonzero(clashes)[:1]:
        element = layout.element_name(variable.name, axes, addresses[cell])
        if entry.rows is None:
            raise DataError(f"`{element}` is given more than once")
        rows = listing(entry.rows[addresses == addresses[cell]], 4)
        fault = "has different values" if entry.may_repeat else "is given more than once"
        raise DataError(f"`{element}` {fault}, in rows {rows} of {entry.table}")
    return flat


def row_of(entry: Entry | None, variable: Variable, address: int, layout: Layout) -> str:
    """Where in a table an element was given, to follow its name; empty if it was not."""
    if entry is None or entry.rows is None:
        return ""
    addresses = _addresses(entry, variable, layout)
    cells = np.flatnonzero((np.arange(entry.rows.size) if addresses is None else addresses) == address)
    return entry.place(cells[0]) if cells.size else ""


def _addresses(entry: Entry, variable: Variable, layout: Layout) -> Numbers | None:
    """Where each cell goes; None if they are simply in order."""
    axes = variable.axes
    is_plain = all(
        level.keys is None and level.ranks is None and level.counts.min(initial=0) >= 0 for level in entry.nesting
    )
    for depth, axis in enumerate(axes):
        is_listed = axis.domain.is_open and (not entry.nesting or entry.nesting[depth].keys is None)
        if is_listed and layout.open_domain(axis.domain.name or "").was_sorted:
            message = f"the data for {variable} is a plain list, but the labels of `{axis.domain}` have no given order"
            raise DataError(message, help=f"give a dict from label to value, or list the labels as `{axis.domain}`")
    if entry.shape is not None and (len(entry.shape) != len(axes) or not any(axis.is_ragged for axis in axes)):
        expected = tuple("ragged" if axis.is_ragged else layout.count((axis,)) for axis in axes)
        if entry.shape != expected:
            raise _wrong_shape(variable, entry.shape, expected, layout)
        return None
    points = descend(entry, variable, len(axes) - is_plain if axes else 0, layout)
    if is_plain:
        if axes:
            _check_counts(entry.levels[-1], variable, len(axes) - 1, points, layout)
        return None
    return points.full(flat_address(axes))


def descend(entry: Entry, variable: Variable, depth: int, layout: Layout) -> Points:
    """The position along the first `depth` axes of each item that deep in the entry."""
    points = layout.origin()
    for at, (level, axis) in enumerate(zip(entry.levels[:depth], variable.axes)):
        positions = _keyed_positions(entry, level, axis, layout)
        if positions is None:
            _check_counts(level, variable, at, points, layout)
            positions = level.positions
        if not points.indices:
            points = Points(points.read, shape=(int(level.widths.sum()),))
        elif not (level.counts == 1).all():
            points = points.select(np.arange(len(points)).repeat(level.widths))
        points = points.with_index(axis.over, positions)
    return points


def _keyed_positions(entry: Entry, level: Level, axis: Axis, layout: Layout) -> Numbers | None:
    domain = axis.domain
    if level.keys is None or (axis.is_ragged and level.keys_are_optional):
        return None
    if axis.is_ragged:
        raise DataError(f"the rows of `{entry.name}` along the ragged `{domain}` must be lists, not dicts")
    members = layout.members(domain)
    positions = as_positions(level.keys, members, True)
    is_doubtful = False
    if level.keys_are_optional and not level.is_named_after(domain.name):
        is_counted = layout.open_domain(domain.name or "").is_counted if domain.is_open else not domain.name
        is_worded = level.keys.dtype.kind in "OU" and any(isinstance(member, str) for member in members[:1])
        is_named, matches = level.index_name is not None, positions >= 0
        if is_counted:
            # A count has no labels, so only a named index of exactly its numbers can mean them.
            is_keyed = is_named and matches.all() and np.unique(positions).size == level.counts.max()
        else:
            is_keyed = is_named or matches.any()
        if not (is_worded or is_keyed):
            return None
        is_doubtful = not (is_worded or is_named)
    for at in np.flatnonzero(~(positions >= 0))[:1]:
        key = level.keys[at : at + 1].tolist()[0]
        if is_gap(key) and entry.rows is not None:
            raise DataError(f"row {entry.rows[at]} of {entry.table} has no `{domain}`, so its values have no place")
        message = f"`{entry.name}` has a value for {show_literal(key)}{entry.place(at)}, which is not in `{domain}`"
        cure = _members_help(key, members)
        if is_doubtful:
            cure = f"{cure}; if its index means nothing, give `.to_numpy()` to place it by position"
        raise DataError(message, help=cure)
    return positions.astype(np.int64)


def _check_counts(level: Level, variable: Variable, depth: int, above: Points, layout: Layout) -> None:
    sizes = above.full(variable.axes[depth].size)
    found = level.counts if level.ranks is None else level.ranks + 1
    wrong = found > sizes if level.ranks is not None else (found != sizes) & (found >= 0)
    for at in np.flatnonzero(wrong)[:1]:
        if len(variable.axes) == 1:
            raise _wrong_shape(variable, (int(found[at]),), (int(sizes[at]),), layout)
        address = above.full(flat_address(variable.axes[:depth]))[at]
        row = layout.element_name(variable.name, variable.axes[:depth], address)
        message = f"the data for `{row}` has {counted(found[at], 'entry', 'entries')}"
        domain = variable.axes[depth].domain
        cure = _origin(domain.name or "", variable, layout) if domain.is_open and level.ranks is None else None
        raise DataError(f"{message}, but its axis `{domain}` has {sizes[at]}", variable.span, cure)


def _wrong_shape(variable: Variable, found: tuple[int, ...], expected: tuple[object, ...], layout: Layout) -> DataError:
    if not expected:
        cure = f"put {variable} in a plate if the values share its parameters; independent cases are for `predict`"
        return DataError(f"{variable} is one value, but its data has shape {found}", variable.span, cure)
    axes = ", ".join(str(axis.domain) for axis in variable.axes)
    message = f"the data for {variable} has shape {found}, but the model gives it shape {expected}"
    misfits = variable.axes
    if len(found) == len(expected):
        misfits = tuple(axis for axis, size, wanted in zip(misfits, found, expected) if size != wanted)
    names = dict.fromkeys(axis.domain.name or "" for axis in misfits if axis.domain.is_open)
    origins = filter(None, (_origin(name, variable, layout) for name in names))
    return DataError(message, variable.span, "; ".join([f"its axes are [{axes}]", *origins]))


def _origin(name: str, variable: Variable, layout: Layout) -> str | None:
    """Where an open domain that `variable` does not fit got its size."""
    domain = layout.open_domain(name)
    if domain.values_of:
        sources, members = listing(f"`{source}`" for source in domain.values_of), map(show_label, domain.members)
        cure = f"if it has others, give `{name}` in the data as a count or a list of labels"
        return f"`{name}` is the distinct values of {sources} ({listing(members)}); {cure}"
    source = domain.measured_from
    return None if source in (None, variable.name) else f"the size of `{name}` comes from `{source}`"


def _outside_type(values: Numbers, variable: Variable) -> Numbers:
    # A matrix is checked as a whole, with some leeway for rounding.
    named = TYPES["real" if variable.support in MATRICES else variable.support]
    wrong: Numbers = (values < named.bounds[0]) | (values > named.bounds[1])
    if named.kind == "int":
        wrong |= (np.floor(values) < values) | (np.abs(values) > LARGEST_INTEGER)
    if variable.role in ("data", "param"):
        # An infinite input is a bound that does not bind, so only `BAD` is refused.
        wrong |= (values == BAD) | ((values == 0) & (variable.support == "positive"))
    else:
        wrong |= np.isinf(values)
    return wrong


def _bad_value(subject: str, found: object, value: float, variable: Variable, layout: Layout) -> DataError:
    shown = show_literal(found)
    if variable.domain:
        members = layout.members(variable.domain)
        message = f"{subject} is {shown}, which is not one of its values"
        return DataError(message, variable.span, _members_help(found, members))
    if value == BAD and isinstance(found, str):
        cure = f"for labels, give {variable} a domain as its type" if variable.role == "data" else None
        if any(map(str.isdigit, found)):
            cure = "write it as in 1234.5, with no unit or thousands separator, and one kind of decimal mark to a file"
        return DataError(f"{subject} is {shown}, which is not a number", variable.span, cure)
    constraint = SUPPORTS[variable.support].constraint or TYPES["unit"].constraint
    needs = "a finite number"
    if constraint and np.isfinite(value):
        shown, needs = show_number(value), "zero or more" if variable.role == "likelihood" else constraint.description
    return DataError(f"{subject} is {shown}, but it must be {needs}", variable.span)


def _members_help(found: object, members: Members) -> str | None:
    words = [member for member in members if isinstance(member, str)] if not isinstance(members, range) else []
    shown = (
        f"{members[0]}..{members[-1]}" if isinstance(members, range) and members else listing(map(show_label, members))
    )
    return did_you_mean(str(found), words, f"the values are {shown}")


def conform(values: Numbers, variable: Variable, layout: Layout) -> Numbers:
    """Check what a type says of whole rows or matrices, and renormalise probabilities."""
    if variable.support in MATRICES:
        return _conform_matrices(values, variable, layout)
    if variable.support != "simplex" and not variable.is_ordered:
        return values
    axes = variable.axes
    if variable.support == "simplex" and values.size and not axes[-1].is_ragged:
        table = values.reshape(-1, layout.count(axes[-1:]))
        sums = table.sum(axis=1, keepdims=True)
        if np.abs(sums - 1).max() <= SUM_TOLERANCE:
            return np.ravel(table / sums)
    starts = layout.row_starts(axes)
    rows = row_numbers(starts)

    def refuse(wrong: Numbers, fault: str, cure: str | None = None) -> None:
        for row in np.flatnonzero(wrong)[:1]:
            name = layout.element_name(variable.name, axes[:-1], row)
            raise DataError(f"`{name}` {fault.format(show_number(totals[row]))}", variable.span, cure)

    totals, gaps = (np.bincount(rows, weights, starts.size - 1) for weights in (values, np.isnan(values)))
    if variable.support == "simplex":
        refuse((gaps > 0) & (gaps < np.diff(starts)), "is a simplex, so it must be given whole or not at all")
        refuse(np.abs(totals - 1) > SUM_TOLERANCE + 1e-12, "sums to {}", "probabilities must sum to 1, within 0.005")
        return np.ravel(values / totals[rows])
    descends = (np.diff(values) <= 0) & (np.diff(rows) == 0)
    refuse(np.bincount(rows[1:], descends, starts.size - 1) > 0, "is `ordered`, but does not ascend")
    return values


def _conform_matrices(values: Numbers, variable: Variable, layout: Layout) -> Numbers:
    rows, order = (layout.count((axis,)) for axis in variable.axes[-2:])
    if rows != order:
        raise DataError(f"{variable} must be square, but it is {rows} by {order}", variable.span)
    if not values.size:
        return values

    def refuse(wrong: Numbers, fault: str) -> None:
        for at in np.flatnonzero(wrong)[:1]:
            raise DataError(f"`{layout.element_name(variable.name, variable.axes[:-2], at)}` {fault}", variable.span)

    matrices = values.reshape(-1, order, order)
    gaps = np.isnan(matrices).sum(axis=(1, 2))
    if variable.role == "node":
        refuse(
            (gaps > 0) & (gaps < order**2), f"is a {variable.support} matrix, so it must be given whole or not at all"
        )
    if variable.support == "correlation":
        is_off = np.abs(matrices.diagonal(axis1=1, axis2=2) - 1) > SYMMETRY_TOLERANCE
        refuse(is_off.any(axis=1), "is a correlation matrix, so its diagonal must be all ones")
        matrices = np.where(np.eye(order), matrices.round(), matrices)
    roots = apply_to_matrices("cholesky", matrices, order)[:, 0, 0]
    refuse(np.isnan(roots) & (gaps == 0), "is not symmetric and positive definite")
    return matrices.ravel()


def describe_element(name: str, axes: tuple[Axis, ...], at: Points, layout: Layout) -> str:
    """The element at the one point `at`, as the language writes it."""
    labels = [layout.members(axis.domain, at)[int(at.indices[axis.over][0])] for axis in axes]
    return show_part(name, labels)


def show_part(name: str, labels: Sequence[object]) -> str:
    """`name` may already have some subscripts."""
    if not name.endswith("]"):
        return show_element(name, labels)
    return ", ".join([name[:-1], *map(show_label, labels)]) + "]"
