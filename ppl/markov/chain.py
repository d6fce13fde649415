"""A Markov chain with finitely many states and the same transitions at every step."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ppl.backends.options import whole_number
from ppl.data.cells import as_numbers, as_positions
from ppl.data.entries import as_cells
from ppl.distributions.family import SUM_TOLERANCE
from ppl.errors import DataError, ModelError, counted, listing, within_limits
from ppl.ir.evaluate import row_numbers
from ppl.ir.labels import show_literal
from ppl.ir.operations import Numbers
from ppl.markov.links import links_of
from ppl.markov.models import chain_in
from ppl.questions.asking import Call, Compilations

if TYPE_CHECKING:
    from ppl.markov.classes import Classes


class _Model(Protocol):
    @property
    def compilations(self) -> Compilations: ...


class Chain:
    """`transitions` has a row for each state that is left: nested lists, an array, a sparse matrix, a pandas frame or a
    dict of dicts. `start` is a distribution or one state. Every distribution is an array in the order of `states`.
    """

    @within_limits
    def __init__(self, transitions: Any, start: Any = None, states: Iterable[Any] | None = None) -> None:
        self.matrix, labels = _matrix(transitions)
        if states is not None and labels is not None:
            raise DataError("the transitions have labels of their own, so they take no `states`")
        size, given = self.matrix.shape[0], labels if states is None else states
        self.states: Sequence[Any] = range(size) if given is None else _distinct(given, size)
        self.matrix.data /= self._row_sums()[row_numbers(self.matrix.indptr)]
        self.start = None if start is None else self._distribution(start)

    @staticmethod
    @within_limits
    def of(model: _Model, data: Any = None, node: str | None = None, ignore_unknown: bool = False) -> Chain:
        """The chain that a node follows before anything is observed. `data` gives the model's inputs."""
        if not hasattr(model, "compilations"):
            raise ModelError("`Chain.of` takes a model, from `ppl.load` or `ppl.parse`")
        states, start, matrix = chain_in(model.compilations, Call(data, ignore_unknown=ignore_unknown), node)
        return Chain(matrix, start, states)

    def _row_sums(self) -> Numbers:
        matrix = self.matrix
        for at in np.flatnonzero(~((matrix.data > 0) & (matrix.data < np.inf)))[:1]:
            ends = (self._name(state) for state in (row_numbers(matrix.indptr)[at], matrix.indices[at]))
            raise DataError(f"the move from {' to '.join(ends)} has {matrix.data[at]}, which is no probability")
        sums: Numbers = matrix.sum(axis=1)
        for row in np.flatnonzero(np.abs(sums - 1) > SUM_TOLERANCE + 1e-12)[:1]:
            is_transposed = np.abs(matrix.sum(axis=0) - 1).max() <= SUM_TOLERANCE
            cure = "the columns sum to 1, so transpose it" if is_transposed else "each must sum to 1, within 0.005"
            raise DataError(f"the row of state {self._name(row)} sums to {sums[row]:.6g}", help=cure)
        return sums

    def _name(self, state: int) -> str:
        return show_literal(self.states[state])

    def _positions(self, labels: Any, what: str) -> Numbers:
        if not isinstance(labels, Iterable) or getattr(labels, "ndim", 1) != 1:
            raise DataError(f"{what} must be a list of states")
        cells = as_cells(labels if hasattr(labels, "__array__") else list(labels))
        try:
            found = as_positions(cells, self.states, False)
        except TypeError:
            raise DataError(f"{what} must be a list of states") from None
        for at in np.flatnonzero(found < 0)[:1]:
            cure = f"the states are {listing(map(show_literal, self.states[:20]))}"
            raise DataError(f"{what} has {show_literal(cells[at : at + 1].tolist()[0])}, which is no state", help=cure)
        return found

    def _distribution(self, given: Any) -> Numbers:
        size = len(self.states)
        if isinstance(given, str) or not isinstance(given, Iterable):
            given = {given: 1}
        if hasattr(given, "items"):
            given = dict(given.items())
            places = self._positions(list(given), "`start`")
            if np.isnan(places).any():
                raise DataError("`start` has a missing label")
            found = np.bincount(places.astype(np.int64), as_numbers(as_cells(list(given.values()))), size)
        else:
            found = _numbers(given, "`start`")
        if found.shape != (size,) or not (found >= 0).all() or not abs(found.sum() - 1) <= SUM_TOLERANCE + 1e-12:
            raise DataError(
                f"`start` must be one state, or {counted(size, 'probability', 'probabilities')} that sum to 1"
            )
        return np.asarray(found / found.sum())

    def _start(self, start: Any) -> Numbers:
        if start is not None:
            return self._distribution(start)
        if self.start is None:
            raise ModelError("the chain has no `start`", help="give a state or a distribution, such as `stationary()`")
        return self.start

    @within_limits
    def log_probability(self, sequence: Iterable[Any], start: Any = None) -> float:
        """Of the first steps being these. A gap, written None, is summed over."""
        first, places = self._start(start), self._positions(sequence, "the sequence")
        steps = np.flatnonzero(~np.isnan(places))
        if not steps.size:
            return 0.0
        seen, lags = places[steps].astype(np.int64), np.diff(steps)
        chances = np.ones(steps.size)
        chances[0] = self._after(first, int(steps[0]))[seen[0]]
        if (lags == 1).any():
            chances[1:][lags == 1] = np.ravel(self.matrix[seen[:-1][lags == 1], seen[1:][lags == 1]])
        reached: dict[tuple[int, int], Numbers] = {}
        for at in np.flatnonzero(lags > 1):
            if (key := (int(seen[at]), int(lags[at]))) not in reached:
                reached[key] = self._after(np.eye(1, len(self.states), key[0])[0], key[1])
            chances[at + 1] = reached[key][seen[at + 1]]
        return float(np.log(chances).sum()) if chances.all() else -math.inf

    def probability(self, sequence: Iterable[Any], start: Any = None) -> float:
        return math.exp(self.log_probability(sequence, start))

    @within_limits
    def marginal(self, step: float, start: Any = None) -> Numbers:
        """The distribution after this many moves, so the start is step 0."""
        step = int(step) if isinstance(step, float) and step.is_integer() else step
        return self._after(self._start(start), whole_number({"step": "None" if step is None else step}, "step", 0) or 0)

    def _after(self, start: Numbers, steps: int) -> Numbers:
        from ppl.markov.limits import after

        return after(self.matrix, start, steps, lambda: self._classes, lambda: self._settled)

    @cached_property
    def _classes(self) -> Classes:
        from ppl.markov.classes import Classes

        return Classes(self.matrix)

    @cached_property
    def _settled(self) -> Numbers:
        from ppl.markov.limits import stationary

        classes = self._classes
        found = classes.is_closed[classes.of_state].astype(np.float64)
        for members, is_closed in zip(classes.members(), classes.is_closed):
            if is_closed and members.size > 1:
                found[members] = stationary(self.matrix[members][:, members])
        return np.asarray(found)

    @within_limits
    def stationary(self, state: Any = None) -> Numbers:
        """The distribution that a step leaves as it is. Of several, the one on the closed class of `state`."""
        classes = self._classes
        if state is not None:
            own = classes.of_state[self._distribution(state).argmax()]
            if not classes.is_closed[own]:
                raise ModelError(f"the chain leaves state {show_literal(state)} for good, so it is in no closed class")
            return np.where(classes.of_state == own, self._settled, 0)
        if (count := np.count_nonzero(classes.is_closed)) > 1:
            firsts = listing(show_literal(members[0]) for members in self.closed_classes)
            message = f"the chain has {count:,} closed classes, and so no one stationary distribution"
            raise ModelError(message, help=f"choose a class by one of its states: {firsts}")
        return self._settled.copy()

    @property
    def classes(self) -> list[list[Any]]:
        """The sets of states that can reach each other."""
        return [[self.states[at] for at in members] for members in self._classes.members()]

    @property
    def closed_classes(self) -> list[list[Any]]:
        """Those that the chain cannot leave."""
        return [members for members, is_closed in zip(self.classes, self._classes.is_closed) if is_closed]

    @property
    def periods(self) -> Numbers:
        """Of each state; 0 if it can never come back."""
        return np.asarray(self._classes.periods[self._classes.of_state])

    @property
    def is_irreducible(self) -> bool:
        return self._classes.count == 1

    @property
    def is_aperiodic(self) -> bool:
        """Whether no state has a period above 1."""
        return bool(self._classes.periods.max() <= 1)

    @property
    def is_reversible(self) -> bool:
        """Whether every stationary distribution is in detailed balance."""
        return self._classes.is_reversible

    def __repr__(self) -> str:
        return f"<Chain of {counted(len(self.states), 'state')} and {counted(self.matrix.nnz, 'move')}>"


def _numbers(given: Any, what: str) -> Numbers:
    try:
        return np.asarray(given, dtype=np.float64)
    except (TypeError, ValueError):
        raise DataError(f"{what} must be an array of numbers, with rows of one length") from None


def _distinct(states: Any, size: int) -> Sequence[Any]:
    try:
        found = states if isinstance(states, range) else as_cells(list(states)).tolist()
        if len(set(found)) == len(found) == size:
            return found
    except TypeError:
        pass
    raise DataError(f"`states` must be {counted(size, 'different label')}, one for each row")


def _matrix(given: Any) -> tuple[Any, Sequence[Any] | None]:
    """In compressed rows, beside any labels that it came with."""
    from scipy import sparse

    labels = None
    if isinstance(given, Mapping):
        labels, sources, targets, weights = links_of(given)
        given = sparse.coo_array((weights if weights is not None else [], (sources, targets)), (len(labels),) * 2)
    elif hasattr(given, "iloc") and given.ndim == 2:
        rows, columns = given.index.tolist(), given.columns.tolist()
        if len(rows) == len(columns) and set(map(str, rows)) == set(map(str, columns)):
            labels, places = rows, {str(label): at for at, label in enumerate(columns)}
            given = given.iloc[:, [places[str(label)] for label in rows]]
        elif rows == list(range(len(rows))):
            labels = columns
        else:
            raise DataError("the rows and the columns of the transitions must have the same labels")
    given = given if sparse.issparse(given) else _numbers(given, "the transitions")
    if given.ndim != 2 or given.shape[0] != given.shape[1] or not given.shape[0]:
        raise DataError(f"the transitions must be a square matrix, not of shape {given.shape}")
    matrix = sparse.csr_array(given, dtype=np.float64, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix, labels
