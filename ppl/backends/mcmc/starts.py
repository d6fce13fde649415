"""Dispersed starting points at which the evidence is possible, and a test of whether constraints trap a chain."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, cached_property, partial

import numpy as np

from ppl.backends.conflict import ruled_out
from ppl.backends.mcmc.ground import Ground
from ppl.backends.mcmc.kernels import frame, joint
from ppl.backends.mcmc.machine import Chain, Code, Sampler, Visited
from ppl.backends.mcmc.regeneration import mixed_ties
from ppl.backends.mcmc.state import Layout
from ppl.backends.mcmc.steps import Step
from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.distributions.family import MATRICES
from ppl.errors import Intractable
from ppl.factors.forward import draw_forward
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array, Memo
from ppl.ir.evaluate import row_numbers
from ppl.ir.intervals import Intervals
from ppl.ir.labels import show_label, show_number
from ppl.ir.operations import Numbers
from ppl.results.arranging import as_written

_CANDIDATES = 4
# With few unknowns, chains are picked from this many times more candidates, so as to start far apart.
_SURPLUS, _FEW_UNKNOWNS = 4, 50
# A prior this wide says nothing of where to start, and a chain can take long to return from its far reaches.
_VAGUE = 100.0
_VAGUE_LOG = 12.0
_MODEST = 2.0
# A log joint this low that shrinks this many times when the unknowns are halved is falling exponentially.
_ABYSS, _STEEP = -1e7, 30.0
_SHRINKING, _SHRINKINGS = 32.0, 8
# In instances visited, for each chain.
_SEARCH_BUDGET = 3e6
_FEWEST_PASSES = 200
_ELEMENTS_PROBED, _MOST_RANKED = 32, 10_000


# Where candidates come from: the prior with its vague parts tamed, all at once or parents strictly first; values near
# zero; and the prior itself.
TAMED, TAMED_IN_ORDER, MODEST, PRIOR = range(4)


class GeneratedSampler(Sampler):
    """One whose steps call code that was written for the model."""

    layout: Layout

    def __init__(self, layout: Layout, steps: list[Step], at_risk: Numbers, method: str, notes: list[str]) -> None:
        super().__init__(layout, steps, at_risk)
        self.method, self.notes = method, notes
        self.memo: Memo = {}

    def start(self, graph: FactorGraph, chains: Sequence[Chain], rng: np.random.Generator) -> None:
        _start(graph, self, chains, rng)

    def trapped(self, graph: FactorGraph, chain: Chain, visited: Visited, rng: np.random.Generator) -> int | None:
        """An element that never moved is right if it is rare or forced, and wrong if constraints only held it fast."""
        still = visited.elements[visited.sds == 0]
        return Search(graph, self).trapped(chain, still) if still.size else None

    @cached_property
    def settling(self) -> list[Numbers]:
        """Locations move, then scales too, and labels not yet.

        A variance or a label that is fitted to values far from the data can hold them there for thousands of sweeps.
        """
        phases = []
        for held in ((frame.INTEGER, frame.LOGARITHM), (frame.INTEGER,)):
            phases.append(self.code.record.copy())
            for number, step in enumerate(self.steps):
                if step.fields.get(frame.SCALE, frame.INTEGER) in held:
                    phases[-1][number * frame.STEP_FIELDS + frame.SITES] = 0
        return phases


def _start(graph: FactorGraph, sampler: GeneratedSampler, chains: Sequence[Chain], rng: np.random.Generator) -> None:
    """Candidates that are possible as they stand are tried before any search, and the untamed prior last of all."""
    waiting, size = list(chains), max(_CANDIDATES, len(chains))
    size *= _SURPLUS if graph.unknown_elements().size <= _FEW_UNKNOWNS else 1

    def hand_out(batch: Batch, heights: Numbers) -> None:
        for draw in _far_apart(graph, batch, np.flatnonzero(np.isfinite(heights)), len(waiting)):
            waiting.pop().load(batch, draw)

    tried = {}
    for source in (TAMED, MODEST, TAMED_IN_ORDER):
        tried[source] = _off_cliffs(graph, _candidates(graph, size, rng, source))
        hand_out(*tried[source])
        if not waiting:
            return
        if source == TAMED:
            refuse_hopeless(graph)
    hand_out(*_out_of_overflow(graph, *tried[MODEST]))
    # A search may fling a continuous unknown far into its tails, so at first only discrete ones move.
    is_mixed = len({node.is_continuous for node in graph.latents}) > 1
    attempts = [(TAMED_IN_ORDER, True)] * is_mixed + [(each, False) for each in (TAMED_IN_ORDER, MODEST, PRIOR, PRIOR)]
    search = cache(partial(Search, graph, sampler))
    for chain in waiting:
        for source, only_discrete in attempts:
            chain.load(_candidates(graph, _CANDIDATES, rng, source), _CANDIDATES - 1)
            effort = 0.1 if only_discrete else 1
            if search(only_discrete).finds_possible(chain, effort=effort) and not _first_fault(graph, chain):
                break
        else:
            raise no_start(graph, _first_fault(graph, chain))
        # A search stops at the very edge of overflow.
        found = chain.values(graph.store)
        if (moved := _off_cliffs(graph, found, are_possible=True)[0]) is not found:
            chain.load(moved, 0)


def log_joints(graph: FactorGraph, batch: Batch) -> Numbers:
    with np.errstate(invalid="ignore", over="ignore"):
        return sum((graph.log_densities(factor, batch).sum(axis=0) for factor in graph.factors), np.zeros(batch.size))


def _off_cliffs(graph: FactorGraph, batch: Batch, are_possible: bool = False) -> tuple[Batch, Numbers]:
    """The candidates and their log joints. No gradient can be followed from `exp(slope * year)` at a wild slope."""
    heights = log_joints(graph, batch)
    is_falling = (heights < _ABYSS) & (np.isfinite(heights) | are_possible)
    while _reals(graph) and is_falling.any():
        nearer = log_joints(graph, _shrunk(graph, batch, is_falling, 2))
        is_falling &= (heights < -_STEEP) & (nearer > heights / _STEEP) & np.isfinite(nearer)
        if is_falling.any():
            batch, heights = _shrunk(graph, batch, is_falling, 2), np.where(is_falling, nearer, heights)
    return batch, heights


def _out_of_overflow(graph: FactorGraph, batch: Batch, heights: Numbers) -> tuple[Batch, Numbers]:
    """The impossible candidates, taken towards zero. On a huge predictor, even a modest slope overflows."""
    was_possible = np.isfinite(heights)
    for _ in range(_SHRINKINGS if _reals(graph) else 0):
        if np.isfinite(heights).all():
            break
        heights = log_joints(graph, batch := _shrunk(graph, batch, ~np.isfinite(heights), _SHRINKING))
    batch, heights = _off_cliffs(graph, batch)
    return batch, np.where(was_possible, -np.inf, heights)


def _reals(graph: FactorGraph) -> list[Array]:
    return [node.stored for node in graph.latents if node.support == "real"]


def _shrunk(graph: FactorGraph, batch: Batch, which: Numbers, times: float) -> Batch:
    values = {node.stored: batch.values[node.stored] for node in graph.latents}
    values |= {array: values[array] / times ** np.outer(graph.unknown(array), which) for array in _reals(graph)}
    return Batch(graph.store, batch.size, values)


def no_start(graph: FactorGraph, fault: str | None) -> Intractable:
    refuse_hopeless(graph)
    cure = "the evidence may be impossible, or possible only far from the prior"
    return Intractable(f"no possible starting point was found: {fault}", help=cure)


def _far_apart(graph: FactorGraph, batch: Batch, draws: Numbers, count: int) -> list[int]:
    """Up to `count` of the draws, each the farthest by rank from those before it."""
    if draws.size <= count or not graph.latents:
        return list(draws[:count])
    values = np.concatenate([batch.values[node.stored][graph.unknown(node.stored)] for node in graph.latents])[:, draws]
    values = values[:: -(-len(values) // _MOST_RANKED)]
    # Twice the mean rank, since ties share theirs. A row at a time, so that memory stays linear in the candidates.
    pairs = zip(np.sort(values, axis=1), values)
    ranks = np.array([ordered.searchsorted(row) + ordered.searchsorted(row, "right") for ordered, row in pairs])

    def distances(draw: int) -> Numbers:
        return np.asarray(np.abs(ranks - ranks[:, [draw]]).sum(axis=0))

    chosen = [max(range(draws.size), key=lambda draw: distances(draw).sum())]
    nearest = distances(chosen[0])
    while len(chosen) < count:
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, distances(chosen[-1]))
    return list(draws[chosen])


def _candidates(graph: FactorGraph, size: int, rng: np.random.Generator, source: int) -> Batch:
    store, batch = graph.store, Batch(graph.store, size)
    for node in graph.latents:
        seen = store.values(node.stored)[:, None]
        batch.values[node.stored] = seen.repeat(size, axis=1)
        if source == MODEST or node.law is None or node.stored in graph.program.recursive_arrays:
            guess = _modest(graph, node, size, rng)
            if node.law is None and source == TAMED and graph.is_finite(node):
                # A strongly coupled field has a mode at each extreme, and chains must start in both to disagree.
                guess[:, :2] = store.limits(node.stored)
            batch.values[node.stored] = np.where(np.isnan(seen), guess, seen)
    if source != MODEST:
        amend = partial(_amend, graph, rng, size, source != PRIOR)
        draw_forward(batch, graph.unknown_pieces(), rng, amend, in_order=source != TAMED)
    for node in graph.latents:
        if node.is_ordered:
            values, starts = batch.values[node.stored], store.row_starts(node.axes)
            rows = row_numbers(starts)
            for column in values.T:
                column[:] = np.where(store.hidden(node.stored), column[np.lexsort((column, rows))], column)
    return batch


def _modest(graph: FactorGraph, node: Variable, size: int, rng: np.random.Generator) -> Numbers:
    """Within a few units of zero on the scale on which the node moves."""
    shape, (low, high) = (graph.store.count(node.axes), size), graph.store.limits(node.stored)
    if not node.is_continuous:
        low = low if low > -np.inf else min(-2, high - 4)
        return np.floor(rng.uniform(low, high + 1 if high < np.inf else low + 5, shape))
    y = rng.uniform(-_MODEST, _MODEST, shape) * (0.5 if node.support == "positive" else 1)
    if node.support == "simplex":
        starts = graph.store.row_starts(node.axes)
        rows = row_numbers(starts)
        return np.exp(y) / np.column_stack([np.bincount(rows, np.exp(column)) for column in y.T])[rows]
    if node.support in MATRICES:
        order = graph.store.shape(node.axes[-1:])[0]
        roots = np.tril(y.T.reshape(-1, order, order) / 4, -1) + np.eye(order)
        roots /= np.linalg.norm(roots, axis=2, keepdims=True)
        return np.asarray((roots @ roots.transpose(0, 2, 1)).reshape(size, -1).T)
    if high - low < _VAGUE:
        return np.asarray(low + (high - low) / (1 + np.exp(y)))
    return low + np.exp(y) if low > -_MODEST else high - np.exp(y) if high < _MODEST else y


def _amend(
    graph: FactorGraph,
    rng: np.random.Generator,
    size: int,
    tames: bool,
    node: Variable,
    addresses: Numbers,
    drawn: Numbers,
) -> Numbers:
    is_unusable = ~np.isfinite(drawn)
    if tames and node.support in ("positive", "unit"):
        is_unusable |= np.abs(np.log(drawn / (1 - drawn * (node.support == "unit")))) > _VAGUE_LOG
    if (
        tames
        and graph.is_finite(node)
        and not node.is_vector
        and any(node is parent for parent, _ in mixed_ties(graph))
    ):
        # A value that is rare in the prior may be the right one, and hard to reach once its children have settled.
        is_unusable |= np.arange(drawn.size) % size < size // 2
    if tames and node.support in MATRICES:
        is_unusable |= is_unusable.any() or np.abs(drawn).max(initial=0) > _VAGUE
    elif tames and not graph.is_finite(node):
        is_wide = np.ptp(drawn) > max(_VAGUE, np.abs(drawn).max() / 8)
        is_unusable |= is_wide or 2 * np.count_nonzero(is_unusable) >= drawn.size
    if not is_unusable.any():
        return drawn
    modest = _modest(graph, node, size, rng)
    return np.where(is_unusable, modest[addresses, 0 if node.is_vector else rng.integers(size, size=drawn.size)], drawn)


def refuse_hopeless(graph: FactorGraph) -> None:
    for factor in graph.factors:
        low, high = Intervals(graph.store.bounds, graph.instances(factor))(factor.term)
        for place in np.flatnonzero((high == -np.inf) | np.isnan(high))[:1]:
            raise ruled_out(graph, factor, int(place))
        for place in np.flatnonzero(low == np.inf)[:1]:
            raise Intractable(f"{graph.describe(factor, place)} has an infinite density", factor.span)


def _first_fault(graph: FactorGraph, chain: Chain) -> str | None:
    batch = chain.values(graph.store)
    for factor in graph.factors:
        densities = graph.log_densities(factor, batch)[:, 0]
        for place in np.flatnonzero(~np.isfinite(densities))[:1]:
            value, node = "", factor.owner
            if node and not node.is_vector:
                number = batch.table(node.value.term, graph.instances(factor).select(slice(place, place + 1)))[0]
                label = as_written(number, node.value, graph.store).item()
                value = f" = {show_label(label) if node.domain else show_number(label)}"
            fault = "stays impossible" if densities[place] < 0 else "has an infinite density"
            return f"{graph.describe(factor, place)}{value} {fault}"
    return None


class Search:
    """Local search for a state at which no factor is zero."""

    def __init__(self, graph: FactorGraph, sampler: GeneratedSampler, only_discrete: bool = False) -> None:
        def prepare() -> tuple[Ground, Code]:
            nodes = [node for node in graph.latents if node.support not in ("simplex", *MATRICES)]
            ground = Ground(
                graph, sampler.layout, [node for node in nodes if not (only_discrete and node.is_continuous)]
            )
            return ground, Code(sampler.layout, ground.record())

        self._ground, self._code = graph.store.remember(sampler.memo, ("search", only_discrete), prepare)
        self._environment = self._code.link(graph.store)

    def finds_possible(self, chain: Chain, frozen: int = -1, effort: float = 1) -> bool:
        instances, record = self._ground.widths.size, chain.linked_to(self._environment)
        passes = int(effort * max(_FEWEST_PASSES, _SEARCH_BUDGET / (500 + self._ground.scopes.size)))
        return any(not joint.repair(self._code.record, record, instances, frozen) for _ in range(passes))

    def trapped(self, chain: Chain, elements: Numbers) -> int | None:
        """One of these elements, which never moved, that could have another value if others changed along with it."""
        ground, before = self._ground, chain.state.copy()
        unknowns = ground.elements.searchsorted(elements)
        for unknown in unknowns[:: max(1, unknowns.size // _ELEMENTS_PROBED)]:
            at, least, values = ground.addresses[unknown], ground.least[unknown], ground.values[unknown]
            for value in before[at] + np.array([-1, 1, -2, 2]):
                if least <= value < (least + values if values else np.inf):
                    chain.state[at] = value
                    is_free = not joint.repair(
                        self._code.record, chain.linked_to(self._environment), ground.widths.size, unknown
                    )
                    is_trapped = not is_free and self.finds_possible(chain, unknown, effort=0.1)
                    chain.state[:] = before
                    if is_trapped:
                        return int(ground.elements[unknown])
                    if is_free:
                        break
        return None
