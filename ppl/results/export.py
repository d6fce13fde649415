"""Results for other libraries."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ppl.errors import Error
from ppl.results.arranging import as_written
from ppl.results.marginal import Marginal


def _free(name: str) -> str:
    """ArviZ keeps two names for its own axes."""
    return f"{name}_" if name in ("chain", "draw") else name


def to_arviz(marginals: Sequence[Marginal]) -> Any:
    try:
        import arviz
    except ImportError:
        raise Error("`to_arviz` needs ArviZ", help="run `pip install arviz`") from None
    posterior, dims = {}, {}
    coords: dict[str, list[Any]] = {}
    for marginal in marginals:
        draws, axes, store = marginal.estimates.draws, marginal.value.axes, marginal.store
        if draws is None:
            continue
        draws = np.moveaxis(
            as_written(draws, marginal.value, store) if marginal.is_numeric else draws.astype(int), 0, -1
        )
        if not any(axis.is_ragged for axis in axes):
            names = [_free(axis.domain.name or f"{marginal.name}_dim_{depth}") for depth, axis in enumerate(axes)]
            names = [name if name not in names[:depth] else f"{name}_{depth}" for depth, name in enumerate(names)]
            dims[_free(marginal.name)] = names
            coords |= {name: list(store.members(axis.domain)) for name, axis in zip(names, axes)}
            draws = draws.reshape(*draws.shape[:2], *store.shape(axes))
        posterior[_free(marginal.name)] = draws
    if not posterior:
        raise Error("there are no draws to export", help="use a sampler, and name large arrays in `targets`")
    if int(arviz.__version__.partition(".")[0]) >= 1:
        return arviz.from_dict({"posterior": posterior}, coords=coords, dims=dims)
    return arviz.from_dict(posterior, coords=coords, dims=dims)
