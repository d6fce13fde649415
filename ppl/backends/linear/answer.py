"""The posterior of jointly Gaussian unknowns: closed forms where there are any, and independent draws."""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ppl.backends.linear.affine import Lineariser, NotAffine
from ppl.backends.linear.events import Event
from ppl.backends.linear.gaussian import Gaussian
from ppl.backends.linear.rows import Rows
from ppl.backends.options import whole_number
from ppl.backends.protocol import Refusal, Request
from ppl.data.derived import Batch
from ppl.errors import Intractable, listing
from ppl.factors.forward import draw_forward
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import BOOL
from ppl.ir.operations import Numbers
from ppl.results.marginal import Estimates
from ppl.results.posterior import Answer, Quantity
from ppl.results.sampled import MOST_DRAWS, tally

# Unless told otherwise it makes this many draws in each chain, or fewer if they would hold too many values.
_CHAINS, _DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 4, 1000, 100, 1 << 25


def closed_form(lineariser: Lineariser, quantity: Quantity) -> Rows | Event | None:
    value = quantity.value
    points = lineariser.graph.store.instances(value.axes)
    with suppress(NotAffine, Intractable):
        if value.domain is BOOL:
            return Event(lineariser, value.term, points)
        if not value.domain:
            return lineariser.rows(value.term, points)
    return None


class Drawing(NamedTuple):
    """`inexact` are the quantities that will be reported and have no closed form."""

    inexact: Sequence[Quantity]
    chains: int
    draws: int | None
    seed: int | None


def drawing_for(graph: FactorGraph, request: Request, lineariser: Callable[[], Lineariser]) -> Drawing | Refusal:
    """A target must have a closed form. With no targets, the scalar `let`s are reported with one or without."""
    for target in request.targets or ():
        if not (target.variable in graph.latents and target.node not in graph.dropped) and not closed_form(
            lineariser(), target
        ):
            return Refusal(f"`{target.name}` has no closed form")
    variables = graph.program.variables.values() if request.targets is None and not request.maximise else ()
    lets = [Quantity.of(let) for let in variables if let.role == "let" and not let.axes and let.value.term.is_random]
    chains, draws = whole_number(request.options, "chains") or _CHAINS, whole_number(request.options, "draws")
    return Drawing([let for let in lets if not closed_form(lineariser(), let)], chains, draws, request.seed)


class NormalAnswer(Answer):
    """What follows from the joint normal distribution of a lineariser's variables, however that is held."""

    def __init__(self, graph: FactorGraph, drawing: Drawing) -> None:
        self.graph, self._drawing, self.exact = graph, drawing, not drawing.inexact
        self._batch: Batch | None = None
        if drawing.inexact:
            names = listing(f"`{quantity.name}`" for quantity in drawing.inexact)
            self.note = f"closed forms, but {math.prod(self._shape):,} independent draws for {names}"

    @property
    @abstractmethod
    def lineariser(self) -> Lineariser: ...

    @abstractmethod
    def _spread(self, quantity: Quantity, rows: Rows) -> tuple[Numbers, Numbers]:
        """The mean and sd of each row. There is one for each element of `quantity`."""

    @abstractmethod
    def _joint(self, variables: Numbers) -> tuple[Numbers, Numbers]:
        """Like `moments`, for variables."""

    @abstractmethod
    def _draw(self, size: int, rng: np.random.Generator) -> Numbers:
        """With shape (variables, size)."""

    @cached_property
    def _elements(self) -> int:
        return sum(self.graph.store.count(array.axes) for array in {*self.lineariser.numbers, *self.graph.dropped})

    @property
    def _shape(self) -> tuple[int, int]:
        _, chains, draws, _ = self._drawing
        return chains, draws or min(_DRAWS, max(_FEWEST_DRAWS, _MOST_VALUES // (chains * self._elements)))

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        _require_room(size * self._elements)
        batch = self.lineariser.batch(self._draw(size, rng))
        draw_forward(batch, self.graph.dropped, rng)
        return batch

    def joint_draws(self) -> tuple[Batch, tuple[int, int]]:
        if self._batch is None:
            # A stream of its own, or predictions made with the same seed would repeat its noise.
            self._batch = self.sample(math.prod(self._shape), np.random.default_rng(self._drawing.seed).spawn(1)[0])
        return self._batch, self._shape

    def moments(self, scope: Numbers) -> tuple[Numbers, Numbers]:
        """The means (n, d) and covariances (n, d, d) of each row of `scope`, which holds the numbers of elements.

        An element that is not unknown, or -1 as padding, has mean and variance 0.
        """
        numbers, store = self.lineariser.numbers, self.graph.store
        listed = (numbers.get(array, np.full(store.count(array.axes), -1)) for array in self.graph.offsets)
        return self._joint(np.concatenate([*listed, [-1]])[scope])

    def _draws(self, quantity: Quantity) -> Numbers:
        points = self.graph.store.instances(quantity.value.axes)
        _require_room(len(points) * math.prod(self._shape))
        return self.joint_draws()[0].table(quantity.value.term, points).reshape(len(points), *self._shape)

    def estimate(self, quantity: Quantity) -> Estimates:
        form, later, value = closed_form(self.lineariser, quantity), partial(self._draws, quantity), quantity.value
        if isinstance(form, Event):
            return Estimates(form.chances(partial(self._spread, quantity)), np.arange(2), make_draws=later)
        if form is None:
            return self._from_draws(quantity)
        moments, is_count = self._spread(quantity, form), value.term.kind != "real"
        probs, values = (is_count and tally(moments[0][:, None, None], value, self.graph)) or (None, None)
        return Estimates(probs, values, moments, make_draws=later, is_normal=True)

    def _from_draws(self, quantity: Quantity) -> Estimates:
        draws = self._draws(quantity)
        probs, values = tally(draws, quantity.value, self.graph) or (None, None)
        moments = draws.mean(axis=(1, 2)), draws.std(axis=(1, 2), ddof=int(draws[:1].size > 1))
        return Estimates(probs, values, moments, draws)


class GaussianAnswer(NormalAnswer):
    def __init__(self, lineariser: Lineariser, gaussian: Gaussian, drawing: Drawing) -> None:
        self._lineariser, self._gaussian = lineariser, gaussian
        self.log_evidence = gaussian.log_peak + gaussian.log_volume
        super().__init__(lineariser.graph, drawing)

    @property
    def lineariser(self) -> Lineariser:
        return self._lineariser

    def _spread(self, quantity: Quantity, rows: Rows) -> tuple[Numbers, Numbers]:
        return rows.at(self._gaussian.mean), np.sqrt(self._gaussian.variances(rows))

    def _joint(self, variables: Numbers) -> tuple[Numbers, Numbers]:
        return np.where(variables >= 0, self._gaussian.mean[variables], 0), self._gaussian.covariances(variables)

    def _draw(self, size: int, rng: np.random.Generator) -> Numbers:
        return self._gaussian.draw(size, rng)


def _require_room(values: int) -> None:
    if values > MOST_DRAWS:
        raise Intractable(f"the draws would hold {values:,} values; the limit is {MOST_DRAWS:,}", help="lower `draws`")
