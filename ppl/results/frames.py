"""Results as pandas and xarray objects, with their labels."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence, Set
from importlib import import_module
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.data.store import Store
from ppl.errors import Error
from ppl.ir.arrays import Axis
from ppl.ir.labels import show_literal
from ppl.ir.operations import Numbers
from ppl.results.arranging import as_written, element_names, label_array, labels_of
from ppl.results.figures import Figures, checks, has_states, selected, statistics

if TYPE_CHECKING:
    from ppl.results.assignment import Assignment
    from ppl.results.marginal import Joint, Marginal

Parts = Sequence[tuple["Marginal", Numbers | None]]
_DRAW_AXES = ("chain", "draw")


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise Error(f"`to_{name}` needs {name}", help=f"run `pip install {name}`") from None


def unused(name: str, *taken: Container[str]) -> str:
    return unused(f"{name}_", *taken) if any(name in each for each in taken) else name


def _axis_names(name: str, axes: tuple[Axis, ...], *taken: Container[str]) -> list[str]:
    """Those of their domains, where these have names and are not repeated."""
    names: list[str] = []
    for depth, axis in enumerate(axes):
        are_names = axis.domain.is_literal and axis.domain.members
        own = axis.domain.name or ("name" if are_names else f"{name}_dim_{depth}")
        names.append(unused(f"{own}_{depth}" if own in names else own, names, *taken))
    return names


def _subscripts(axes: tuple[Axis, ...], store: Store) -> list[Numbers]:
    """For each axis, the label that each element has along it."""
    points = store.instances(axes)
    return [
        points.indices[axis.over] + points.full(axis.domain.first)
        if axis.domain.members is None and axis.domain.first is not None
        else labels_of(axis.domain, store)[points.indices[axis.over]]
        for axis in axes
    ]


def _index(name: str, axes: tuple[Axis, ...], store: Store) -> Any:
    pandas, names = library("pandas"), _axis_names(name, axes)
    if len(axes) > 1:
        return pandas.MultiIndex.from_arrays(_subscripts(axes, store), names=names)
    return pandas.Index(_subscripts(axes, store)[0], name=names[0]) if axes else pandas.Index([name], name="name")


def _draw_frame(marginal: Marginal, columns: Any) -> Any:
    pandas, draws = library("pandas"), marginal.flat_draws
    index = pandas.MultiIndex.from_product(map(range, draws.shape[1:]), names=_DRAW_AXES)
    return pandas.DataFrame(draws.reshape(len(draws), len(index)).T, index, columns, copy=True)


def marginal_frame(marginal: Marginal, draws: bool) -> Any:
    pandas, index = library("pandas"), _index(marginal.name, marginal.value.axes, marginal.store)
    if draws:
        return _draw_frame(marginal, index)
    if has_states(marginal):
        return pandas.DataFrame(marginal.table[0], index, pandas.Index(marginal.states, name="state"), copy=True)
    return pandas.DataFrame(statistics(marginal) | checks(marginal), index, copy=True)


def summary_frame(parts: Parts, draws: bool = False) -> Any:
    pandas = library("pandas")
    if draws:
        chosen = (selected(*part) for part in parts)
        frames = [_draw_frame(part, pandas.Index(names, name="name")) for names, part in chosen]
    else:
        # A frame for each variable would be slow to make, so neighbours that have the same columns share one.
        frames = []
        for header, group in groupby((Figures.of(*part, np.inf).long_columns() for part in parts), list):
            columns = dict(zip(header, map(np.concatenate, zip(*(each.values() for each in group)))))
            index = pandas.Index(columns.pop("name"), name="name")
            frames.append(pandas.DataFrame(columns, index))
    return pandas.concat(frames, axis=int(draws)) if frames else pandas.DataFrame()


class _Labelled(NamedTuple):
    """An array for xarray. Each of `coords` is the dimension that it runs along, and its labels."""

    dims: list[str]
    values: Numbers
    coords: dict[str, tuple[str, Any]]


def _labelled(
    name: str, axes: tuple[Axis, ...], store: Store, flat: Numbers, rest: dict[str, Any], taken: Set[str]
) -> _Labelled:
    """`flat` has the elements along its first axis, and `rest` has the labels of its others."""
    names = _axis_names(name, axes, taken, rest)
    if any(axis.is_ragged for axis in axes):
        # The elements lie flat, each with its subscripts.
        dims = [unused(f"{name}_element", taken)]
        own = [unused(f"{name}_{each.removeprefix(f'{name}_')}", taken, dims, rest) for each in names]
        coords = {each: (dims[0], labels) for each, labels in zip(own, _subscripts(axes, store))}
    else:
        dims, coords = names, {each: (each, labels_of(axis.domain, store)) for each, axis in zip(names, axes)}
        flat = flat.reshape((*store.shape(axes), *flat.shape[1:]))
    return _Labelled([*dims, *rest], flat.copy(), coords | {each: (each, labels) for each, labels in rest.items()})


def _of_marginal(marginal: Marginal, draws: bool, taken: Set[str]) -> _Labelled:
    """No axis gets a name that is `taken`."""
    name, rest = marginal.name, dict[str, Any]()
    if draws:
        flat = marginal.flat_draws
        rest = {unused(each, taken): np.arange(size) for each, size in zip(_DRAW_AXES, flat.shape[1:])}
    elif has_states(marginal):
        flat, rest = marginal.table[0], {unused(f"{name}_state", taken): label_array(marginal.states)}
    else:
        columns = statistics(marginal) | checks(marginal)
        flat, rest = np.stack(list(columns.values()), axis=-1), {unused("statistic", taken): list(columns)}
    dims, values, coords = found = _labelled(name, marginal.value.axes, marginal.store, flat, rest, taken)
    return _Labelled(dims[-2:] + dims[:-2], np.moveaxis(values, (-2, -1), (0, 1)), coords) if draws else found


def marginal_array(marginal: Marginal, draws: bool) -> Any:
    dims, values, coords = _of_marginal(marginal, draws, set())
    return library("xarray").DataArray(values, coords, dims, marginal.name)


def _dataset(arrays: Mapping[str, _Labelled]) -> Any:
    """Merging `DataArray`s takes the square of their number, so it is only for those whose labels differ."""
    xarray, coords = library("xarray"), dict[str, tuple[str, Any]]()
    for name, own in (pair for array in arrays.values() for pair in array.coords.items()):
        if (first := coords.setdefault(name, own)) is not own and not np.array_equal(first[1], own[1]):
            return xarray.Dataset({key: xarray.DataArray(a.values, a.coords, a.dims) for key, a in arrays.items()})
    return xarray.Dataset({name: (array.dims, array.values) for name, array in arrays.items()}, coords)


def dataset(marginals: Sequence[Marginal], draws: bool = False, rows: Numbers | None = None) -> Any:
    """`rows` numbers the cases, if each marginal's first axis is those."""
    names = {marginal.name for marginal in marginals}
    arrays = {marginal.name: _of_marginal(marginal, draws, names) for marginal in marginals}
    if rows is not None:
        row = unused("row", names, {dim for array in arrays.values() for dim in array.dims})
        for dims, _, coords in arrays.values():
            del coords[dims[0]]
            dims[0], coords[row] = row, (row, rows)
    # Not every variable has every statistic.
    along = unused("statistic", names)
    with_statistics = {name: array for name, array in arrays.items() if along in array.dims[-1:] and not draws}
    every = list(dict.fromkeys(each for array in with_statistics.values() for each in array.coords[along][1]))
    for name, (dims, values, coords) in with_statistics.items():
        wide = np.full((*values.shape[:-1], len(every)), np.nan)
        wide[..., list(map(every.index, coords[along][1]))] = values
        arrays[name] = _Labelled(dims, wide, coords | {along: (along, every)})
    return _dataset(arrays)


def case_frame(marginals: Sequence[Marginal], rows: Numbers) -> Any:
    """Each marginal's first axis is the cases."""
    pandas, columns = library("pandas"), case_columns(marginals)
    frame = pandas.DataFrame(columns, pandas.Index(rows, name="row"), copy=True)
    return frame.rename_axis(columns=["name", "state"]) if columns else frame


def case_columns(marginals: Sequence[Marginal]) -> dict[tuple[str, str], Numbers]:
    """By an element's name, and its state or statistic."""
    columns: dict[tuple[str, str], Numbers] = {}
    for marginal in marginals:
        store, axes = marginal.store, marginal.value.axes[1:]
        names = element_names(marginal.name, axes, store, np.arange(store.count(axes)))
        found = dict(zip(marginal.states, marginal.table[0].T)) if has_states(marginal) else statistics(marginal)
        for at, name in enumerate(names):
            # As text, since an index takes `true` and 1 for one label.
            columns |= {(name, _text(key)): values[at :: len(names)] for key, values in found.items()}
    return columns


def _text(label: object) -> str:
    return label if isinstance(label, str) else show_literal(label)


def joint_series(joint: Joint) -> Any:
    pandas = library("pandas")
    index = pandas.MultiIndex.from_product(joint.states, names=joint.names)
    return pandas.Series(joint.probs.ravel(), index, name="probability", copy=True)


def joint_array(joint: Joint) -> Any:
    coords: dict[str, Numbers] = {}
    for name, states in zip(joint.names, joint.states):
        coords[unused(name, coords)] = label_array(states)
    return library("xarray").DataArray(joint.probs.copy(), coords, list(coords), "probability")


def assignment_series(best: Assignment) -> Any:
    pandas, names, values = library("pandas"), [], []
    for node, addresses, chosen in best.chosen():
        names += element_names(node.name, node.axes, best.graph.store, addresses)
        values += chosen.tolist()
    return pandas.Series(values, pandas.Index(names, name="name"), name="value")


def assignment_dataset(best: Assignment) -> Any:
    """Elements that were not chosen are as they were observed, or else missing."""
    store, arrays, names = best.graph.store, {}, set(best)
    for node, addresses, chosen in best.chosen():
        stored = store.values(node.stored)
        is_missing = np.array(store.hidden(node.stored))
        is_missing[addresses] = False
        flat = as_written(np.nan_to_num(stored), node.value, store).copy()
        flat[addresses] = chosen
        if is_missing.any():
            flat = flat.astype(float if flat.dtype.kind == "f" else object)
            flat[is_missing] = np.nan
        arrays[node.name] = _labelled(node.name, node.axes, store, flat, {}, names)
    return _dataset(arrays)
