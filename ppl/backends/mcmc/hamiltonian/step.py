"""One NUTS step for some continuous nodes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from ppl.backends.mcmc.hamiltonian.coordinates import Coordinates
from ppl.backends.mcmc.hamiltonian.gradient import Gradient, derivations
from ppl.backends.mcmc.hamiltonian.kernels import trajectories as k
from ppl.backends.mcmc.hamiltonian.summing import Summed
from ppl.backends.mcmc.hamiltonian.tuning import Tuning
from ppl.backends.mcmc.kernels import frame
from ppl.backends.mcmc.paths.embedding import Likelihood
from ppl.backends.mcmc.settings import Settings
from ppl.backends.mcmc.state import Layout, Room, work_of
from ppl.backends.mcmc.steps import Field, Step
from ppl.compiler.program import Variable
from ppl.errors import Intractable, counted, listing
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import gathered, parts_of, reading
from ppl.factors.sequences import Chains
from ppl.ir.arrays import Array
from ppl.ir.terms import ZERO
from ppl.native.statements import UNIT, Function, When
from ppl.native.vectors import LANES

# Of the window of draws that a metric is made from.
_MOST_CELLS, _MOST_ROWS, _FEWEST_ROWS = 1 << 17, 250, 16
_MOST_DIRECTIONS, _MOST_DENSE = 32, 2000


class Density:
    """The log density of some nodes' coordinates given all else, and its gradient, as generated functions."""

    def __init__(
        self,
        graph: FactorGraph,
        layout: Layout,
        nodes: Sequence[Variable],
        summed: Sequence[Summed],
        may_noncentre: bool,
        has_jacobians: bool = True,
        chains: Chains | None = None,
    ) -> None:
        self.room = Room(layout, k.HEADER)
        taken = {*(factor for each in summed for factor in each.factors), *(chains.factors if chains else ())}
        held = {factor.owner for factor in taken}
        self.coordinates = Coordinates(
            graph, self.room, nodes, [node for node in nodes if may_noncentre and node not in held]
        )
        reads = reading(graph, {node.stored for node in nodes})
        pieces = gathered(parts_of(graph, [factor for factor in graph.factors if factor not in taken], reads))
        pieces += [each.piece for each in summed]
        assignments = [*self.coordinates.assignments, *derivations(graph, layout)]
        if not has_jacobians:
            assignments = [each._replace(log_jacobian=ZERO) for each in assignments]
        along = chains and Likelihood(graph, self.room, chains)
        self.chain_total: Array | None = along.total.value if along else None
        weighted = [along.blocks.own, along.blocks.tie] if along else []
        self.gradient = gradient = Gradient(graph, self.room, self.coordinates.q, assignments, pieces, weighted)
        backward = [*(along.passes(graph, gradient.between) if along else ()), *gradient.backward]
        self.inverse = Function(self.coordinates.inverse)
        self.function = Function(
            [*gradient.forward, When(UNIT > 0, backward)], gradient.total + (along.total if along else 0)
        )
        self.work = sum(len(piece.points) * work_of(piece.term, graph.store) for piece in pieces) / 2
        self.work += layout.refresh_work({node.stored for node in nodes}) + self.coordinates.count
        self.work += along.work if along else 0


def nuts_step(density: Density, nodes: Sequence[Variable], is_alone: bool, settings: Settings) -> Step:
    """It `is_alone` if no other step changes anything that it reads."""
    coordinates, room = density.coordinates, density.room
    count, width = coordinates.count, coordinates.count + -coordinates.count % LANES
    if settings.metric == "dense" and count > _MOST_DENSE:
        raise Intractable(f"a dense metric takes at most {_MOST_DENSE:,} coordinates, and there are {count:,}")
    rank = {"diagonal": 0, "dense": count, "low-rank": min(count, _MOST_DIRECTIONS) * (count > 1)}[settings.metric]
    rows = int(np.clip(_MOST_CELLS // max(1, count), _FEWEST_ROWS, max(_MOST_ROWS, 2 * rank)))
    sizes = count, rank, rank * width, k.VECTORS * width, rows * k.PARTS * count, k.LOG_ROWS * k.LOG_FIELDS
    starts = room.size + np.cumsum([0, *(size + -size % LANES for size in sizes)])
    shared: tuple[Array, ...] = (
        coordinates.q,
        density.gradient.by_coordinates,
        coordinates.log_scales,
        coordinates.centres,
    )
    shared += coordinates.precisions, coordinates.pulls
    plan = [count, width, is_alone, rows, *(room.layout.local[array] for array in shared), *starts[:-1].tolist()]
    fields: dict[int, Field] = {frame.PREPARE: density.inverse, frame.DENSITY: density.function}
    fields |= {frame.EXTRA: np.array(plan, dtype=np.int64), frame.SCALE: frame.REAL}
    lines = [f"{listing(nodes, 20)}: NUTS on {counted(count, 'coordinate')}"]
    if free := [*coordinates.graded, *coordinates.switched]:
        lines.append(f"{listing(free, 20)}: non-centred as far as warm-up finds that the prior outweighs the data")
    return Step(
        "\n".join(lines),
        k.nuts,
        int(count > 0),
        fields,
        memory=int(starts[-1]),
        work=k.USUAL_LEAPS * (10 + density.work),
        tuner=partial(Tuning, plan, coordinates, nodes[0].name),
    )
