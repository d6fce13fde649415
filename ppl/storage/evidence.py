"""A call's data as it was bound, which no later change to the user's files or arrays can alter."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.cells import as_label, is_gap
from ppl.data.coding import coded
from ppl.data.columns import Coded, expanded, objects
from ppl.data.domains import OpenDomain
from ppl.data.entries import Entry, Level, entry_of
from ppl.data.parts import Part
from ppl.data.sources import Overrides
from ppl.data.store import Store
from ppl.errors import DataError, Error
from ppl.ir.arrays import Axis
from ppl.ir.operations import Numbers
from ppl.questions.asking import Call, Question

Document = dict[str, Any]


def call_document(question: Question) -> Document:
    call, evidence, store = question.call, question.evidence, question.graph.store
    written = [*evidence.fragments, store.program.body]
    stated = {name for fragment in written for name, _ in fragment.literals}
    stated |= {setting.variable.name for fragment in written for setting in fragment.observations}
    return {
        **data_document(store, stated),
        # Those of nodes are among their values.
        "elements": _parts(part for part in evidence.observed if part.variable.role == "let"),
        "overrides": _parts(part for part in evidence.overrides if part.variable.role == "let"),
        "do": _parts(evidence.do),
        "likelihood": _parts(evidence.likelihood, extra_axes=1),
        "method": call.method,
        "seed": call.seed,
        "options": {name: value for name, value in call.options.items() if _is_plain(value)},
    }


def call_from(document: Document) -> Call:
    elements, overrides, do, likelihood = (
        {each["name"]: _entry(each) for each in document[key]} for key in ("elements", "overrides", "do", "likelihood")
    )
    data = [data_from(document), elements, Overrides(overrides)]
    return Call(data, do, likelihood, document["method"], document["seed"], options=document["options"])


def require_same_evidence(asked: Question, reopened: Question) -> None:
    """A file that would reopen as another question is never written."""
    store, again = asked.graph.store, reopened.graph.store
    for array in {*store.observed, *store.labelled, *again.observed}:
        mine, theirs = store.values(array), again.values(array)
        if mine.shape != theirs.shape or not np.allclose(mine, theirs, 1e-12, 0, equal_nan=True):
            raise Error(f"the evidence on `{array.name}` has changed since the result was found", help="ask again")


def data_document(store: Store, stated: Iterable[str] = ()) -> Document:
    """The model or the query itself observes what is `stated`."""
    program, domains, values = store.program, [], []
    for name, domain in program.domains.items():
        sizes = domain.size.value if domain.size.op == "load" and domain.size.value.name == name else None
        # A domain that nothing runs over need have no members.
        with suppress(DataError):
            if sizes and sizes.axes:
                values.append(_laid_out(name, store.values(sizes), sizes.axes, store))
            elif sizes and domain.is_open:
                domains.append(_domain_document(name, store.open_domain(name)))
    for name, variable in program.variables.items():
        # Renormalising could change a last digit, and the two would then conflict.
        if not (name in stated and variable.support == "simplex") and (flat := _given(variable, store)) is not None:
            members = store.members(variable.domain) if variable.domain else None
            values.append(_laid_out(name, flat, variable.axes, store, members))
    return {"domains": domains, "values": values}


def data_from(document: Document) -> dict[str, Any]:
    domains = {each["name"]: _domain(each) for each in document["domains"]}
    return {**domains, **{each["name"]: _entry(each) for each in document["values"]}}


def _given(variable: Variable, store: Store) -> Numbers | None:
    is_listed = variable.name in store.entries
    if variable.role == "node":
        is_seen = ~(store.hidden(variable.stored) | store.forced(variable.stored))
        return np.where(is_seen, store.values(variable.stored), np.nan) if is_listed or is_seen.any() else None
    if not is_listed:
        return None
    if variable.role == "let":
        return store.placed(store.entries[variable.name], variable)
    return store.values(variable.stored)


def _domain_document(name: str, domain: OpenDomain) -> Document:
    members = domain.members
    listed = {"first": members.start, "count": len(members)} if isinstance(members, range) else list(members)
    return {"name": name, "members": listed, "sorted": domain.was_sorted, "counted": domain.is_counted}


def _domain(document: Document) -> OpenDomain:
    listed = document["members"]
    members = tuple(listed) if isinstance(listed, list) else range(listed["first"], listed["first"] + listed["count"])
    return OpenDomain(members, document["sorted"], document["counted"])


def _labels_at(members: Sequence[Any], positions: Numbers) -> Numbers:
    places = np.nan_to_num(positions, nan=len(members)).astype(np.intp)
    return expanded(Coded.of(objects([*members, None]), places))


def _laid_out(
    name: str, flat: Numbers, axes: tuple[Axis, ...], store: Store, members: Sequence[Any] | None = None
) -> Document:
    cells, levels = flat if members is None else _labels_at(members, flat), []
    # Labels that had to be sorted give a plain list no order, so they are keys.
    are_keyed = [
        axis.domain.is_open and not axis.is_ragged and store.open_domain(axis.domain.name or "").was_sorted
        for axis in axes
    ]
    if not any(are_keyed) and not any(axis.is_ragged for axis in axes):
        return _entry_document(Entry(name, cells, store.shape(axes)))
    for depth, (axis, is_keyed) in enumerate(zip(axes, are_keyed)):
        level = Level(np.diff(store.row_starts(axes[: depth + 1])))
        levels.append(
            Level(level.counts, _labels_at(store.members(axis.domain), level.positions)) if is_keyed else level
        )
    return _entry_document(Entry(name, cells, nesting=tuple(levels)))


def _parts(parts: Iterable[Part], extra_axes: int = 0) -> list[Document]:
    found = []
    for key, variable, addresses, given in parts:
        rank = len(variable.axes if addresses is None else addresses.axes) + extra_axes
        found.append(_entry_document(entry_of(key, given, rank)) | {"name": key})
    return found


def _entry_document(entry: Entry) -> Document:
    levels = [
        {
            "counts": level.counts,
            "keys": None if level.keys is None else cells_document(level.keys),
            "optional": level.keys_are_optional,
            "index": level.index_name,
        }
        for level in entry.nesting
    ]
    cells = cells_document(entry.cells)
    return {"name": entry.name, "cells": cells, "shape": entry.shape, "levels": levels, "table": entry.table}


def _entry(document: Document) -> Entry:
    levels = tuple(
        Level(
            each["counts"],
            None if each["keys"] is None else cells_from(each["keys"]),
            None,
            each["optional"],
            each["index"],
        )
        for each in document["levels"]
    )
    shape = None if document["shape"] is None else tuple(document["shape"])
    return Entry(document["name"], cells_from(document["cells"]), shape, levels, document["table"])


def cells_document(cells: Numbers) -> Any:
    if cells.dtype.kind not in "OU":
        return cells
    distinct, codes = coded(cells)
    labels = [cell if isinstance(cell, str) else None if is_gap(cell) else as_label(cell, False) for cell in distinct]
    return {"labels": labels, "codes": codes}


def cells_from(document: Any) -> Numbers:
    if isinstance(document, np.ndarray):
        return document
    return expanded(Coded.of(objects(document["labels"]), document["codes"]))


def _is_plain(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) and _is_plain(item) for key, item in value.items())
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | np.number)
