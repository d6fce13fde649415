"""Parameters as one vector of numbers that may take any values."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.store import Store
from ppl.distributions.laws import Law
from ppl.errors import ModelError
from ppl.ir.evaluate import row_numbers
from ppl.ir.operations import Numbers
from ppl.learning.params import params_of
from ppl.learning.protocol import Values
from ppl.networks.structure import starts_of

# A value on the edge of its range starts this far inside, where its slope has not vanished.
_INSIDE = 1e-6


class _Interval:
    """Each element lies between its own ends, which may be infinite."""

    def __init__(self, low: Numbers, high: Numbers) -> None:
        has_low, has_high = low > -np.inf, high < np.inf
        self.is_free, self._has_both = ~(has_low | has_high), has_low & has_high
        self._end = np.where(has_low, low, np.where(has_high, high, 0))
        self._width = np.where(self._has_both, high - low, np.where(has_high, -1, 1))

    def _share(self, q: Numbers) -> Numbers:
        return np.where(self.is_free, q, np.exp(np.where(self._has_both, -np.logaddexp(0, -q), q)))

    def values(self, q: Numbers) -> Numbers:
        return np.asarray(self._end + self._width * self._share(q))

    def point(self, values: Numbers) -> Numbers:
        share = (values - self._end) / self._width
        near, far = (np.log(np.where(part > 0, part, _INSIDE)) for part in (share, 1 - share))
        return np.where(self.is_free, values, near - np.where(self._has_both, far, 0))

    def slopes(self, q: Numbers, slopes: Numbers) -> Numbers:
        share = self._share(q)
        return np.asarray(slopes * np.where(self.is_free, 1, self._width * share * (1 - share * self._has_both)))


class _Rows:
    def __init__(self, starts: Numbers) -> None:
        self._firsts, self._row = starts[:-1], row_numbers(starts)
        self.is_free = np.zeros(self._row.size, dtype=bool)


class _Simplex(_Rows):
    def values(self, q: Numbers) -> Numbers:
        sizes = np.exp(q - np.maximum.reduceat(q, self._firsts)[self._row])
        return np.asarray(sizes / np.bincount(self._row, sizes)[self._row])

    def point(self, values: Numbers) -> Numbers:
        return np.asarray(np.log(np.where(values > 0, values, _INSIDE)))

    def slopes(self, q: Numbers, slopes: Numbers) -> Numbers:
        values = self.values(q)
        return np.asarray(values * (slopes - np.bincount(self._row, values * slopes)[self._row]))


class _Ordered(_Rows):
    """The first of each row, and then the logs of the steps."""

    def _steps(self, q: Numbers, first: Numbers | float) -> Numbers:
        steps = np.exp(q)
        steps[self._firsts] = first
        return np.asarray(steps)

    def _before(self, parts: Numbers) -> Numbers:
        sums = parts.cumsum() - parts
        return np.asarray(sums - sums[self._firsts][self._row])

    def values(self, q: Numbers) -> Numbers:
        steps = self._steps(q, q[self._firsts])
        return np.asarray(self._before(steps) + steps)

    def point(self, values: Numbers) -> Numbers:
        q = np.log(np.maximum(np.diff(values, prepend=0), _INSIDE))
        q[self._firsts] = values[self._firsts]
        return np.asarray(q)

    def slopes(self, q: Numbers, slopes: Numbers) -> Numbers:
        return np.asarray(self._steps(q, 1) * (np.bincount(self._row, slopes)[self._row] - self._before(slopes)))


def _part(param: Variable, prior: Law | None, store: Store) -> _Interval | _Simplex | _Ordered:
    if param.stored.kind != "real" or param.domain or param.rank == 2:
        kind = "a matrix" if param.rank == 2 else "no real number"
        raise ModelError(f"{param} is {kind}, so it cannot be fitted here", param.span, "declare it as `data`")
    if param.is_ordered or "simplex" in (param.support, prior and prior.support):
        return (_Ordered if param.is_ordered else _Simplex)(store.row_starts(param.axes))
    points = store.instances(param.axes)
    low, high = (np.full(len(points), end, dtype=float) for end in param.stored.bounds)
    params = {each.array for each in params_of(store.program)}
    if prior and not any(end.is_random or end.arrays & params for end in prior.ends()):
        low, high = np.maximum(low, points(prior.ends()[0])), np.minimum(high, points(prior.ends()[1]))
    return _Interval(low, high)


class Coordinates:
    """A parameter's range is that of its type and its prior. `is_free` masks the coordinates that are plain values."""

    def __init__(self, params: Sequence[Variable], priors: Mapping[str, Law], store: Store) -> None:
        self._parts = {param.name: _part(param, priors.get(param.name), store) for param in params}
        self.starts = starts_of(np.array([part.is_free.size for part in self._parts.values()]))
        self.is_free = np.concatenate([part.is_free for part in self._parts.values()])

    def _split(self, q: Numbers) -> Values:
        return dict(zip(self._parts, np.split(q, self.starts[1:-1])))

    @np.errstate(all="ignore")
    def values(self, q: Numbers) -> Values:
        return {name: self._parts[name].values(own) for name, own in self._split(q).items()}

    def point(self, values: Values) -> Numbers:
        """It is 0 for a parameter that has no values."""
        return np.concatenate(
            [
                part.point(values[name]) if name in values else np.zeros(part.is_free.size)
                for name, part in self._parts.items()
            ]
        )

    @np.errstate(all="ignore")
    def slopes(self, q: Numbers, slopes: Values) -> Numbers:
        """From those along the parameters."""
        return np.concatenate([self._parts[name].slopes(own, slopes[name]) for name, own in self._split(q).items()])
