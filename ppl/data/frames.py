"""Other libraries' frames as tables."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from ppl.data.columns import Coded, Column, Columns, objects
from ppl.data.entries import as_cells, compound_cells


def frame_columns(source: Any, name: str = "the table") -> Columns | None:
    """From a pandas, polars or Arrow frame, a named series or a record array. A named index is a column too."""
    # Of its type, since a pandas frame would look for a column of that name.
    if hasattr(type(source), "collect_schema") and hasattr(source, "collect"):
        source = source.collect()
    if hasattr(type(source), "to_frame") and getattr(source, "name", None):
        source = source.to_frame()
    columns: list[tuple[Any, Column]]
    if hasattr(source, "iloc") and source.ndim == 2:
        index = source.index
        named = [(title, at) for at, title in enumerate(index.names) if title and title not in source.columns]
        levels = ((title, index.get_level_values(at)) for title, at in named)
        columns = [(title, _of_pandas(series)) for title, series in (*levels, *source.items())]
    elif hasattr(source, "get_columns"):
        columns = [(series.name, _of_polars(series)) for series in source.get_columns()]
    elif hasattr(source, "itercolumns"):
        from ppl.data.arrow import column_of

        columns = list(zip(source.column_names, map(column_of, source.itercolumns())))
    elif isinstance(source, np.ndarray) and source.dtype.names and source.ndim == 1:
        columns = [(title, as_cells(source[title])) for title in source.dtype.names if source[title].ndim == 1]
    else:
        return None
    return Columns(name, [(str(title), column) for title, column in columns], np.arange(len(source)))


def _of_pandas(series: Any) -> Column:
    if hasattr(series.dtype, "categories"):
        places, distinct = series.cat.codes.to_numpy(), series.cat.categories
    elif series.dtype.kind in "biufc":
        return as_cells(series)
    else:
        try:
            # The array's own method spares making an index.
            places, distinct = series.array.factorize()
        except (TypeError, NotImplementedError):
            return as_cells(series)
        # Of mixed objects, True and 1 would get one code.
        if series.dtype == object and set(map(type, distinct)) != {str}:
            return as_cells(series)
    cells = as_cells(distinct)
    if compound_cells(cells):
        return as_cells(series)
    if places.min(initial=0) >= 0:
        return Coded.of(cells, places)
    return Coded.of(objects([*cells.tolist(), None]), np.where(places < 0, np.intp(cells.size), places))


def _of_polars(series: Any) -> Column:
    polars = sys.modules["polars"]
    if series.dtype not in (polars.String, polars.Categorical, polars.Enum):
        return as_cells(series)
    if series.dtype != polars.Enum:
        series = series.cast(polars.String)
        series = series.cast(polars.Enum(series.drop_nulls().unique(maintain_order=True)))
    labels = series.dtype.categories.to_list()
    places = series.to_physical().cast(polars.Int64).fill_null(len(labels)).to_numpy()
    return Coded.of(objects([*labels, None]), places)
