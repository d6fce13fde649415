"""The factors of a settled field, as a posterior."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from ppl.backends.approximate import ApproximateAnswer
from ppl.backends.variational.climbing import Climb
from ppl.backends.variational.field import Field
from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.errors import Intractable, counted
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.results.cases import nodes_read
from ppl.results.marginal import Estimates
from ppl.results.posterior import Quantity
from ppl.results.verdict import Fault

if TYPE_CHECKING:
    from ppl.backends.variational.sharding import Spread

# The greatest share of the approximation that may lie beyond a hard constraint.
_MOST_OUTSIDE, _WALL_DRAWS = 0.05, 400


class MeanField(ApproximateAnswer):
    def __init__(self, field: Field, climb: Climb, seed: int | None) -> None:
        super().__init__(field.graph, seed)
        self._field = field
        self.trace, self.approximate_log_evidence = climb.trace, climb.trace[-1]
        self.note = f"approximate, after {counted(len(climb.trace), 'sweep')}, bound {climb.trace[-1]:.8g}"
        self.note += f"; {climb.note}" * bool(climb.note)
        if not climb.has_converged:
            name = field.latents[0].name
            gain = (
                f"by {climb.trace[-1] - climb.trace[-2]:.2g} in the last sweep" if climb.trace[1:] else "at the limit"
            )
            self.faults = [Fault(name, name, "climbing", f"and the rest were still raising the bound, {gain}")]
        self._check_walls()

    def _check_walls(self) -> None:
        for factor in self._field.walls:
            arrays, points = self._needed(nodes_read(self.graph, factor.term)), self.graph.instances(factor)
            batch = self._batch(arrays, min(_WALL_DRAWS, max(20, (1 << 24) // len(points))), self._seed)
            outside = np.isneginf(self.graph.log_densities(factor, batch)).mean(axis=1)
            if outside.max() > _MOST_OUTSIDE:
                subject = f"`{factor.name}`" if factor.name else self.graph.describe(factor, int(outside.argmax()))
                message = f"`variational` puts {outside.max():.0%} of its mass beyond the hard constraint of {subject}"
                raise Intractable(message, factor.span, 'use `method="ep"` or a sampler, or drop the constraint')

    def closed_form(self, node: Variable) -> Estimates:
        return self._field.block_of[node].estimate(self._field.state, node)

    def are_independent(self, nodes: Collection[Variable]) -> bool:
        return len({self._field.block_of[node] for node in nodes}) == len(nodes)

    def draw(self, wanted: Collection[Array], size: int, seed: np.random.SeedSequence) -> dict[Array, Numbers]:
        """Each block has a stream of its own, so its draws are the same whatever else is wanted."""
        drawn: dict[Array, Numbers] = {}
        for at, block in enumerate(self._field.blocks):
            if any(node.stored in wanted for node in block.nodes):
                drawn |= block.draw(self._field.state, size, np.random.default_rng([at, *seed.generate_state(2)]))
        return drawn


class SharedPart(MeanField):
    """Of data in partitions. It has the nodes that they share, and `gathered` has each one's part of other targets."""

    _is_small = False

    def __init__(self, spread: Spread, climb: Climb, seed: int | None, targets: Sequence[Quantity]) -> None:
        super().__init__(spread.whole, climb, seed)
        self._sides, self.local = spread.sides, spread.division.local
        nodes = (each.variable for each in targets if each.variable and each.name in self.local)
        found = {node.name: spread.estimates(node) for node in nodes if not any(axis.is_ragged for axis in node.axes)}
        self.gathered = {name: parts for name, parts in found.items() if parts}

    def estimate(self, quantity: Quantity) -> Estimates:
        if self._sides.spans_plate(quantity.value.axes, quantity.value.term):
            cure = "a whole node that is not ragged is brought back if it is named in `targets`"
            raise Intractable(f"`{quantity.name}` runs over the partitions, which stayed on the workers", help=cure)
        return super().estimate(quantity)

    def joint_draws(self) -> tuple[Batch, tuple[int, int]]:
        raise _no_joint_draws()

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        raise _no_joint_draws()


def _no_joint_draws() -> Intractable:
    return Intractable("the partitions stayed on the workers", help="take the `draws` of each node that they share")
