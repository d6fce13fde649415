"""A factor graph of finite unknowns as a network of tables."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from typing import NamedTuple

import numpy as np

from ppl.compiler.program import Factor
from ppl.data.reuse import recent
from ppl.errors import ImpossibleEvidence, Intractable
from ppl.factors.graph import FactorGraph
from ppl.factors.tables import MOST_CELLS, factor_layouts, factor_tables
from ppl.garbage import without_collection
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.ir.reads import INSTANCE
from ppl.networks.decomposition import decomposed, own_elements, pieces_of
from ppl.networks.structure import NO_CHILD, UNKNOWN, Potentials, Sheaf, Structure, joined, starts_of

# With more cells than this to work out, it is better to take the evidence into account first.
_MOST_OPEN_CELLS = 1 << 20
_STRUCTURES_KEPT = 8


class Network(NamedTuple):
    """The joint is the product of the tables, at the `evidence`: each variable's position, or UNKNOWN.

    An element that the tables have already taken into account, or that was dropped, has one value.
    """

    structure: Structure
    evidence: Numbers
    # Worked out when called, since planning needs none.
    potentials: Callable[[], Potentials]
    # For each table: which of `factors` it came from, and which instance of that.
    factors: Sequence[Factor]
    factor_numbers: Numbers
    instances: Numbers
    # Whether the nodes' own tables are the same whatever the evidence.
    is_open: bool

    def origin(self, table: int) -> tuple[Factor, int]:
        return self.factors[self.factor_numbers[table]], int(self.instances[table])


class _Ground(NamedTuple):
    structure: Structure
    factors: Sequence[Factor]
    factor_numbers: Numbers
    instances: Numbers
    # Of the tables that have to be worked out.
    cells: float


def network_of(graph: FactorGraph, whole: bool = False) -> Network:
    """Raises `Intractable` if a table is too large. Every unknown must be finite.

    If `whole`, each instance of a factor is one table and no variable is added, however large that makes them.
    """
    opened = None if whole else open_network(graph)
    if opened:
        return _with_evidence(graph, *opened)
    ground = graph.remember(("ground", whole), lambda: _ground(graph, whole))
    evidence = np.full(ground.structure.sizes.size, UNKNOWN)
    for array, element in _table_nodes(graph).items():
        if not graph.store.hidden(array)[0]:
            evidence[element] = graph.store.values(array)[0]

    def potentials() -> Potentials:
        return graph.remember(("potentials", whole), lambda: _potentials(graph, ground.factors, whole))

    return Network(ground.structure, evidence, potentials, *ground[1:4], False)


def open_network(graph: FactorGraph) -> tuple[FactorGraph, _Ground, Potentials] | None:
    """The model ground before any evidence, which then serves whatever is observed; if that is affordable."""
    prior = graph.prior
    if prior is None:
        return None
    if "open" not in prior.program.memo:
        with prior.program.lock, without_collection():
            prior.program.memo["open"] = _open(prior)
    found: tuple[FactorGraph, _Ground, Potentials] | None = prior.program.memo["open"]
    return found


def _open(prior: FactorGraph) -> tuple[FactorGraph, _Ground, Potentials] | None:
    if sum(prior.store.count(node.axes) for node in prior.program.nodes) > _MOST_OPEN_CELLS / 16:
        return None
    try:
        ground = _ground(prior, False)
        return None if ground.cells > _MOST_OPEN_CELLS else (prior, ground, _potentials(prior, ground.factors, False))
    except (Intractable, ImpossibleEvidence):
        return None


def _with_evidence(graph: FactorGraph, prior: FactorGraph, ground: _Ground, potentials: Potentials) -> Network:
    store, offsets = graph.store, prior.offsets
    extra = [piece for factor in graph.factors[len(prior.factors) :] for piece in pieces_of(factor)]
    if extra or store.intervened:
        ground, potentials = _amended(graph, ground, potentials, extra)
    evidence = np.full(ground.structure.sizes.size, UNKNOWN)
    for array, position in store.labelled.items():
        evidence[offsets[array]] = position
    for array in store.observed:
        if array in offsets:
            values = store.values(array) - prior.store.limits(array)[0]
            evidence[offsets[array] : offsets[array] + values.size] = np.nan_to_num(values, nan=UNKNOWN)
    return Network(ground.structure, evidence, lambda: potentials, *ground[1:4], True)


def _amended(
    graph: FactorGraph, ground: _Ground, potentials: Potentials, extra: Sequence[Factor]
) -> tuple[_Ground, Potentials]:
    """Without the tables that interventions cut, and with those of the question's own factors."""
    kept = np.ones(ground.structure.tables, dtype=bool)
    for factor in filter(None, map(graph.program.factor_of.get, graph.store.intervened)):
        if (inactive := graph.inactive(factor)) is not None:
            # The tables of added variables belong to no instance. They stay, and are pruned if nothing needs them.
            own = np.flatnonzero((ground.factor_numbers == ground.factors.index(factor)) & (ground.instances >= 0))
            kept[own[inactive[ground.instances[own]]]] = False
    old = ground.structure.select(kept)
    sheaves = [_as_sheaf(old, ground.factor_numbers[kept], ground.instances[kept])]
    sheaves += [sheaf for at, factor in enumerate(extra, len(ground.factors)) for sheaf in _sheaves(graph, factor, at)]
    parts = [potentials.select(kept), *(part for factor in extra for part in _factor_potentials(graph, factor))]
    return _gathered(graph, [*ground.factors, *extra], sheaves, old.sizes, 0), Potentials.join(parts)


def _as_sheaf(structure: Structure, factor_numbers: Numbers, instances: Numbers) -> Sheaf:
    widths = np.diff(structure.starts)
    return Sheaf(widths, structure.members, structure.child, factor_numbers, instances, has_coins=structure.has_coins)


def extended(graph: FactorGraph, network: Network, sheaf: Sheaf, potentials: Potentials) -> Network:
    """With more variables, which the sheaf's tables define."""
    sheaves = [_as_sheaf(network.structure, network.factor_numbers, network.instances), sheaf]
    ground = _gathered(graph, network.factors, sheaves, network.structure.sizes, 0)
    evidence = np.append(network.evidence, np.full(sheaf.added.size, UNKNOWN))
    both = cache(lambda: Potentials.join([network.potentials(), potentials]))
    return Network(ground.structure, evidence, both, *ground[1:4], network.is_open)


def _table_nodes(graph: FactorGraph) -> dict[Array, int]:
    """The nodes that written tables are over, and their elements' numbers."""

    def work() -> dict[Array, int]:
        offsets = graph.offsets
        return {array: offsets[array] for factor in graph.factors if factor.table for array in factor.table.nodes}

    return graph.remember("table nodes", work)


def _sizes(graph: FactorGraph) -> Numbers:
    store, tabled, sizes, counts = graph.store, _table_nodes(graph), [], []
    masks: dict[Array, Numbers] = {}
    for node in graph.program.nodes:
        is_unknown = None if (array := node.stored) in tabled else masks.setdefault(array, graph.unknown(array))
        low, high = store.limits(array) if is_unknown is None or is_unknown.any() else (0, 0)
        if not high - low < MOST_CELLS:
            raise Intractable(f"{node} has {high - low + 1:,.0f} values; the limit is {MOST_CELLS:,}", node.span)
        if high < low:
            raise ImpossibleEvidence(f"{node} has no possible value", node.span)
        sizes.append(int(high - low) + 1)
        counts.append(1 if is_unknown is None else is_unknown.size)
    found = np.array(sizes, dtype=np.int64).repeat(counts)
    for array, is_unknown in masks.items():
        found[graph.offsets[array] :][: is_unknown.size][~is_unknown] = 1
    return found


def _written(graph: FactorGraph, factors: Sequence[Factor]) -> dict[int, Factor]:
    """By number, the factors whose tables are written out in the model."""
    # A prior has no intervention to look for.
    is_whole = graph.memo is graph.program.memo.get("prior memo")
    return {
        at: factor
        for at, factor in enumerate(factors)
        if factor.table and (is_whole or (inactive := graph.inactive(factor)) is None or not inactive[0])
    }


def _ground(graph: FactorGraph, whole: bool) -> _Ground:
    factors, sizes = [piece for factor in graph.factors for piece in pieces_of(factor)], _sizes(graph)
    written, offsets = _written(graph, factors), graph.offsets
    scopes = [[offsets[array] for array in factor.table.nodes] for factor in written.values() if factor.table]
    children = [scope[-1] if factor.owner else NO_CHILD for factor, scope in zip(written.values(), scopes)]
    lists = [*map(len, scopes)], [*chain.from_iterable(scopes)], children, [*written], [0] * len(scopes)
    sheaves, cells = [Sheaf.of(*lists)], 0.0
    for at, factor in enumerate(factors):
        if not factor.table:
            sheaves += _sheaves(graph, factor, at, whole)
            if whole or not decomposed(graph, factor):
                cells += sum(layout.cells * len(layout.places) for layout in factor_layouts(graph, factor))
    return _gathered(graph, factors, sheaves, sizes, cells)


def _gathered(
    graph: FactorGraph, factors: Sequence[Factor], sheaves: list[Sheaf], sizes: Numbers, cells: float
) -> _Ground:
    firsts = sizes.size + starts_of(np.array([sheaf.added.size for sheaf in sheaves]))

    def numbered(variables: Numbers, sheaf: Sheaf, first: int) -> Numbers:
        return np.where(variables < NO_CHILD, first - 2 - variables, variables) if sheaf.added.size else variables

    arrays = (
        joined([sizes, *(sheaf.added for sheaf in sheaves)]),
        starts_of(joined([sheaf.widths for sheaf in sheaves])),
        joined([numbered(sheaf.members, sheaf, first) for sheaf, first in zip(sheaves, firsts)]),
        joined([numbered(sheaf.child, sheaf, first) for sheaf, first in zip(sheaves, firsts)]),
    )
    structure = Structure(*arrays, any(sheaf.has_coins for sheaf in sheaves))
    if sum(array.size for array in arrays) < _MOST_OPEN_CELLS:
        # An equal structure has been planned for already.
        known, key = (
            graph.program.memo.setdefault("structures", {}),
            (structure.has_coins, *(array.tobytes() for array in arrays)),
        )
        structure = recent(known, key, lambda: structure, _STRUCTURES_KEPT)
    numbers, instances = joined([sheaf.factors for sheaf in sheaves]), joined([sheaf.places for sheaf in sheaves])
    return _Ground(structure, factors, numbers, instances, cells)


def _runs(graph: FactorGraph, factor: Factor) -> list[tuple[int, Numbers, Numbers, int]]:
    """A layout's number, some of its rows, their children, and the size of an axis that their tables lack.

    A uniform density does not read its own value, but its table still needs that axis.
    """

    def work() -> list[tuple[int, Numbers, Numbers, int]]:
        runs = []
        for at, layout in enumerate(factor_layouts(graph, factor)):
            if layout.cells > MOST_CELLS:
                subject = graph.describe(factor, layout.places[0])
                raise Intractable(f"{subject} needs a table of {layout.cells:.3g} cells", factor.span)
            child = own_elements(graph, factor, layout.indices[INSTANCE])
            lacks = (child != NO_CHILD) & ~(layout.scope == child[:, None]).any(axis=1)
            if not lacks.all():
                runs.append((at, np.flatnonzero(~lacks), child[~lacks], 0))
            if lacks.any():
                runs.append((at, np.flatnonzero(lacks), child[lacks], int(graph.value_ranges(child[lacks][:1])[1][0])))
        return runs

    return graph.remember(("runs", factor), work)


def _sheaves(graph: FactorGraph, factor: Factor, number: int, whole: bool = False) -> list[Sheaf]:
    if not whole and (parts := decomposed(graph, factor)):
        return [parts.sheaf._replace(factors=np.full(parts.sheaf.child.size, number))]
    sheaves = []
    for at, rows, child, lacking in _runs(graph, factor):
        layout = factor_layouts(graph, factor)[at]
        scope = np.column_stack([layout.scope[rows], child]) if lacking else layout.scope[rows]
        widths, numbers = np.full(rows.size, scope.shape[1]), np.full(rows.size, number)
        sheaves.append(Sheaf(widths, scope.ravel(), child, numbers, layout.indices[INSTANCE][rows]))
    return sheaves


def _factor_potentials(graph: FactorGraph, factor: Factor, whole: bool = False) -> list[Potentials]:
    if not whole and (parts := decomposed(graph, factor)):
        return [parts.potentials]

    def work() -> list[Potentials]:
        found = []
        for at, rows, _, lacking in _runs(graph, factor):
            values, which = factor_tables(graph, factor)[at]
            logs = values.repeat(lacking) if lacking else values.ravel()
            found.append(Potentials.of_logs(logs, np.full(len(values), logs.size // len(values)), which[rows]))
        return found

    return graph.remember(("potentials", factor), work)


def _potentials(graph: FactorGraph, factors: Sequence[Factor], whole: bool) -> Potentials:
    tables = [factor.table.values for factor in _written(graph, factors).values() if factor.table]
    parts = [part for factor in factors if not factor.table for part in _factor_potentials(graph, factor, whole)]
    if tables:
        cells = np.array([table.size for table in tables])
        parts.insert(0, Potentials.of_values(np.concatenate(tables, axis=None, dtype=np.float64), cells))
    return Potentials.join(parts)
