"""What `map` returns."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from typing import Any

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.errors import ModelError, within_limits
from ppl.factors.graph import FactorGraph
from ppl.garbage import without_collection
from ppl.ir.arrays import Array
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.results.arranging import arrange, as_written, element_names
from ppl.results.posterior import Quantity, Resolver
from ppl.results.summary import MOST_ROWS
from ppl.results.tables import Table, more_rows, rows_shown, show_table


class Assignment(Mapping[str, Any]):
    """The most probable values. `log_joint` is their log probability together with the evidence.

    Unless `exact`, better ones may exist.
    """

    def __init__(
        self,
        graph: FactorGraph,
        values: dict[Array, Numbers],
        log_joint: float,
        method: str,
        resolve: Resolver,
        exact: bool = True,
    ) -> None:
        self.graph, self.log_joint, self.method, self.resolve = graph, log_joint, method, resolve
        self.stored, self.exact = values, exact

    def __iter__(self) -> Iterator[str]:
        return (array.name for array in self.stored)

    def __len__(self) -> int:
        return len(self.stored)

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def __getitem__(self, text: str) -> Any:
        """A name, an element or any expression."""
        quantity = self.resolve(text)
        flat = self.flat(quantity)
        # Labels are a copy already.
        return arrange(flat if quantity.value.domain else flat.copy(), quantity.value.axes, self.graph.store)

    @within_limits
    def flat(self, quantity: Quantity) -> Numbers:
        store, value = self.graph.store, quantity.value
        if quantity.node in self.stored and not np.isnan(self.stored[quantity.node]).any():
            return as_written(self.stored[quantity.node], value, store)
        points = store.instances(value.axes)

        def is_open(array: Array) -> Numbers:
            return np.isnan(self.stored.get(array, store.values(array)))

        for element in self.graph.scope(value.term, points, is_open)[1][:1]:
            raise ModelError(f"`{self.graph.element_name(element)}` was summed over, so it has no value here")
        batch = Batch(store, 1, {array: values[:, None] for array, values in self.stored.items()})
        return as_written(batch.table(value.term, points)[:, 0], value, store)

    @without_collection()
    def show(self, most_rows: int | None = MOST_ROWS) -> str:
        return f"{show_table(*self._table(most_rows))}\n\n{self._verdict()}".lstrip()

    def __repr__(self) -> str:
        return self.show()

    def _repr_html_(self) -> str:
        from ppl.results.markup import as_html

        return as_html([self._table(MOST_ROWS)], [self._verdict()])

    def _table(self, most_rows: int | None) -> Table:
        rows: list[Sequence[str]] = []
        for node, addresses, values in self.chosen():
            count = rows_shown(len(addresses), most_rows)
            names = element_names(node.name, node.axes, self.graph.store, addresses[:count])
            rows += [*zip(names, map(show_label, values[:count].tolist())), *more_rows(len(addresses) - count)]
        return Table(["", ""], rows, left=2)

    def _verdict(self) -> str:
        return f"{'exact' if self.exact else 'not proven best'}, by {self.method}; log joint {self.log_joint:.6g}"

    def to_pandas(self) -> Any:
        """A series of the chosen values, by the name of their element."""
        from ppl.results.frames import assignment_series

        return assignment_series(self)

    def to_xarray(self) -> Any:
        from ppl.results.frames import assignment_dataset

        return assignment_dataset(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Whole, as `.ppl`, which `ppl.reopen` reads; or as `.json`, `.csv` or `.txt`."""
        import_module("ppl.storage.files").save(self, path)

    def chosen(self) -> Iterator[tuple[Variable, Numbers, Numbers]]:
        """Each node, the addresses of its elements that were unknown and are now chosen, and their values."""
        store = self.graph.store
        for array, values in self.stored.items():
            node, addresses = store.program.variable_of[array], np.flatnonzero(store.hidden(array) & ~np.isnan(values))
            yield node, addresses, as_written(values[addresses], node.value, store)
