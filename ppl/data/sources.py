"""Everything that the user passed as data, sorted by the name in the model that it is for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from ppl.compiler.program import Program
from ppl.data.cells import folded
from ppl.data.columns import Table
from ppl.data.entries import Entry, entry_of
from ppl.data.reading import is_unread, opened
from ppl.data.tables import MatchedTable, table_of
from ppl.errors import DataError, did_you_mean, listing, nearest
from ppl.ir.operations import Numbers

_NEAR_MISS = 0.8


class Overrides(dict[str, Any]):
    """Values that replace those of earlier sources, where a repeated name is otherwise an error."""


def _put(given: dict[str, Any], key: str, value: Any) -> None:
    if key in given:
        raise DataError(f"`{key}` is given twice in the data", help="keep one")
    given[key] = value


def _words(name: str) -> str:
    """With a space round each, whether it was written `y_obs`, `obs y`, `yObs` or `y1`."""
    words = re.findall(r"[^\W\d_]+|\d+", folded(re.sub("(?<=[a-z])(?=[A-Z])", " ", name)))
    return f" {' '.join(words)} "


class Supplied:
    def __init__(self, program: Program, data: Any = None, ignore_unknown: bool = False) -> None:
        self.program, self._ignore_unknown = program, ignore_unknown
        self.entries: dict[str, Entry] = {}
        # For open domains: a count or a list of labels; and the columns of tables that are named after them.
        self.domains: dict[str, Any] = {}
        self.domain_columns: dict[str, list[Numbers]] = {}
        self.uneven: set[str] = set()
        # Values for single elements, under keys such as `x[3]`.
        self.elements: dict[str, Any] = {}
        # The keys among those that replace what a whole variable's data says.
        self.overriding: set[str] = set()
        self._tables: list[MatchedTable] = []
        self._add(data)
        self._refuse_near_misses()

    def _add(self, source: Any) -> None:
        if not (source is None or isinstance(source, Mapping | list | tuple | Table)):
            source = self._unless_corpus(source)
        if is_unread(source):
            source = opened(source, self.program)
        if isinstance(source, Mapping):
            for key, value in source.items():
                self._add_value(key, value, may_replace=isinstance(source, Overrides))
        elif isinstance(source, Table):
            self._add_table(source)
        elif isinstance(source, list | tuple):
            for item in source:
                self._add(item)
        elif source is not None:
            table = table_of(source)
            if table is None:
                cure = "give a dict of names and values, a data frame, a file's path, or a list of these"
                raise DataError(f"cannot use a value of type `{type(source).__name__}` as data", help=cure)
            self._add_table(table)

    def _unless_corpus(self, source: Any) -> Any:
        # Most models have no array of labels that could be words, and need not import the rest.
        if any(node.domain and node.axes for node in self.program.nodes) or hasattr(source, "vocabulary"):
            from ppl.data.corpora.recognising import corpus_data

            return corpus_data(source, self.program) or source
        return source

    def _add_value(self, key: Any, value: Any, may_replace: bool) -> None:
        variables, domains = self.program.variables, self.program.domains
        if may_replace:
            for given in (self.entries, self.domains, self.elements):
                given.pop(key, None)
        if key in variables:
            if value is not None:
                _put(self.entries, key, entry_of(key, value, len(variables[key].axes)))
        elif key in domains:
            if not domains[key].size.arrays or domains[key].size.op != "load" or domains[key].size.value.name != key:
                raise DataError(f"the model declares the domain `{key}`, so the data cannot set it")
            if value is not None:
                _put(self.domains, key, value)
        elif isinstance(key, str) and key.endswith("]") and key.partition("[")[0].strip("` ") in variables:
            _put(self.elements, key, value)
            if may_replace:
                self.overriding.add(key)
        elif not self._ignore_unknown:
            cure = f"the model has {listing(variables) or 'no variables'}; `ignore_unknown` skips other names"
            raise DataError(
                f"the data has `{key}`, which names nothing in the model",
                help=did_you_mean(str(key), [*variables, *domains], cure),
            )

    def _add_table(self, table: Table) -> None:
        matched = MatchedTable(table, self.program)
        self._tables.append(matched)
        for entry in matched.entries():
            _put(self.entries, entry.name, entry)
        self.uneven |= matched.uneven
        for name, cells in matched.columns.items():
            if name in self.program.domains:
                self.domain_columns.setdefault(name, []).append(cells)
            elif name not in self.program.variables:
                _put(self.elements, name, matched.one_value(name))

    def _refuse_near_misses(self) -> None:
        for matched in () if self._ignore_unknown else self._tables:
            unobserved = [node.name for node in self.program.nodes if node.name not in self.entries]
            # Looser signs count only where the answer would otherwise be the prior.
            is_idle = bool(matched.spare and unobserved) and not self._observes_anything()
            for header in matched.spare:
                mentioned = (name for name in unobserved if is_idle and _words(name) in _words(header))
                if close := nearest(header, unobserved, _NEAR_MISS) or max(mentioned, key=len, default=None):
                    message = f"{matched.table.name} has a column `{header}`, and the node `{close}` has no data"
                    raise DataError(message, help=f"rename it to `{close}`; `ignore_unknown` skips it")
            gives_values = any(name in self.entries or name not in self.program.domains for name in matched.columns)
            if is_idle and not gives_values:
                message = (
                    f"{matched.table.name} gives only subscripts ({listing(matched.columns)}), so nothing is observed"
                )
                cure = f"name a column of values after a node ({listing(unobserved)}), with one value to a row"
                raise DataError(message, help=f"{cure}; `ignore_unknown` skips {listing(matched.spare)}")

    def _observes_anything(self) -> bool:
        body, variables = self.program.body, self.program.variables
        has_evidence = any(variables[name].role in ("node", "let") for name in self.entries)
        return has_evidence or bool(self.elements or body.literals or body.observations)
