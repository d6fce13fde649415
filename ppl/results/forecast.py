"""What `forecast` returns."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from ppl.compiler.program import Tensor
from ppl.ir.arrays import Axis, Domain, flat_address
from ppl.ir.terms import const, substitute
from ppl.results.marginal import Marginal
from ppl.results.posterior import Posterior, Quantity


class Forecast(Posterior):
    """A posterior in which whatever runs over time has only its future steps. `whole` has the past as well.

    `depth` says which of some axes is time, if any is.
    """

    def __init__(
        self,
        whole: Posterior,
        steps: int,
        targets: Sequence[Quantity],
        depth: Callable[[Sequence[Axis]], int | None],
    ) -> None:
        self.whole, self.steps, self._depth = whole, steps, depth
        self._sources: dict[Tensor, tuple[Quantity, Tensor]] = {}
        super().__init__(whole.answer, whole.method, self._resolve, list(map(self._future, targets)))

    def _resolve(self, text: str, as_event: bool = False) -> Quantity:
        return self._future(self.whole.resolve(text, as_event))

    def _future(self, quantity: Quantity) -> Quantity:
        axes, depth = quantity.value.axes, self._depth(quantity.value.axes)
        if depth is None:
            return quantity
        time, past = axes[depth], axes[depth].size - self.steps
        if time.domain.first is None:
            domain = Domain.of(self.whole.answer.graph.store.members(time.domain)[-self.steps :], time.domain.name)
        else:
            domain = Domain(const(self.steps), time.domain.first + past, name=time.domain.name)
        own = Axis.along(domain, time.over.value)
        kept, moved = (*axes[:depth], own, *axes[depth + 1 :]), {time.over: own.over + past}
        value = replace(quantity.value, axes=kept, term=substitute(quantity.value.term, moved))
        self._sources[value] = quantity, Tensor(kept, substitute(flat_address(axes), moved))
        return Quantity(quantity.name, value, None, quantity.is_event)

    def marginal(self, quantity: Quantity) -> Marginal:
        if quantity.value not in self._sources:
            return self.whole.marginal(quantity)
        (source, addresses), store = self._sources[quantity.value], self.answer.graph.store
        estimates = self.whole.marginal(source).estimates.select(store.instances(addresses.axes).full(addresses.term))
        return Marginal(quantity.name, quantity.value, store, estimates, self.exact)
