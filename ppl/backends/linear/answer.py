"""The posterior of jointly Gaussian unknowns: closed forms where there are any, and independent draws."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np

from ppl.backends.linear.affine import Lineariser, NotAffine
from ppl.backends.linear.events import Event
from ppl.backends.linear.gaussian import Gaussian
from ppl.backends.linear.rows import Rows
from ppl.data.derived import Batch
from ppl.errors import Intractable, listing
from ppl.factors.forward import draw_forward
from ppl.ir.arrays import BOOL
from ppl.ir.operations import Numbers
from ppl.results.marginal import Estimates
from ppl.results.posterior import Answer, Quantity
from ppl.results.sampled import MOST_DRAWS, tally

# Unless told otherwise it makes this many draws in each chain, or fewer if they would hold too many values.
_DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 1000, 100, 1 << 25


def closed_form(lineariser: Lineariser, quantity: Quantity) -> Rows | Event | None:
    value = quantity.value
    points = lineariser.graph.store.instances(value.axes)
    with suppress(NotAffine, Intractable):
        if value.domain is BOOL:
            return Event(lineariser, value.term, points)
        if not value.domain:
            return lineariser.rows(value.term, points)
    return None


class GaussianAnswer(Answer):
    """`inexact` are the quantities that will be reported and have no closed form."""

    def __init__(
        self,
        lineariser: Lineariser,
        gaussian: Gaussian,
        inexact: Sequence[Quantity],
        chains: int,
        draws: int | None,
        seed: int | None,
    ) -> None:
        self.graph, self._lineariser, self._gaussian, self._seed = lineariser.graph, lineariser, gaussian, seed
        self.exact, self.log_evidence = not inexact, gaussian.log_peak + gaussian.log_volume
        self._elements = sum(self.graph.store.count(array.axes) for array in {*lineariser.numbers, *self.graph.dropped})
        self._shape = chains, draws or min(_DRAWS, max(_FEWEST_DRAWS, _MOST_VALUES // (chains * self._elements)))
        self._batch: Batch | None = None
        if inexact:
            names = listing(f"`{quantity.name}`" for quantity in inexact)
            self.note = f"closed forms, but {chains * self._shape[1]:,} independent draws for {names}"

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        _require_room(size * self._elements)
        batch = self._lineariser.batch(self._gaussian.draw(size, rng))
        draw_forward(batch, self.graph.dropped, rng)
        return batch

    def joint_draws(self) -> tuple[Batch, tuple[int, int]]:
        if self._batch is None:
            # A stream of its own, or predictions made with the same seed would repeat its noise.
            self._batch = self.sample(self._shape[0] * self._shape[1], np.random.default_rng(self._seed).spawn(1)[0])
        return self._batch, self._shape

    def moments(self, scope: Numbers) -> tuple[Numbers, Numbers]:
        """The means (n, d) and covariances (n, d, d) of each row of `scope`, which holds the numbers of elements.

        An element that is not unknown, or -1 as padding, has mean and variance 0.
        """
        numbers, store = self._lineariser.numbers, self.graph.store
        listed = (numbers.get(array, np.full(store.count(array.axes), -1)) for array in self.graph.offsets)
        variables = np.concatenate([*listed, [-1]])[scope]
        return np.where(variables >= 0, self._gaussian.mean[variables], 0), self._gaussian.covariances(variables)

    def _draws(self, quantity: Quantity) -> Numbers:
        points = self.graph.store.instances(quantity.value.axes)
        _require_room(len(points) * self._shape[0] * self._shape[1])
        return self.joint_draws()[0].table(quantity.value.term, points).reshape(len(points), *self._shape)

    def estimate(self, quantity: Quantity) -> Estimates:
        form, later, value = closed_form(self._lineariser, quantity), partial(self._draws, quantity), quantity.value
        if isinstance(form, Event):
            return Estimates(form.chances(self._gaussian), np.arange(2), make_draws=later)
        if form is not None:
            moments = form.at(self._gaussian.mean), np.sqrt(self._gaussian.variances(form))
            is_count = value.term.kind != "real"
            probs, values = (is_count and tally(moments[0][:, None, None], value, self.graph)) or (None, None)
            return Estimates(probs, values, moments, make_draws=later, is_normal=True)
        draws = later()
        probs, values = tally(draws, value, self.graph) or (None, None)
        moments = draws.mean(axis=(1, 2)), draws.std(axis=(1, 2), ddof=int(draws[:1].size > 1))
        return Estimates(probs, values, moments, draws)


def _require_room(values: int) -> None:
    if values > MOST_DRAWS:
        raise Intractable(f"the draws would hold {values:,} values; the limit is {MOST_DRAWS:,}", help="lower `draws`")
