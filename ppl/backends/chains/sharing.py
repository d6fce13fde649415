"""Finding that steps differ only in a few small whole numbers, so that they can share their tables."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import POSITION, SEQUENCE, STEP, Chains
from ppl.ir.formulas import floor, maximum, minimum
from ppl.ir.terms import ZERO, Term, cast, rewrite, subterms

PLACES = frozenset({STEP, SEQUENCE, POSITION})
_MOST_TABLES, _MOST_TABLE_CELLS, _MOST_OWN_CELLS, _STEPS_PER_KIND = 1024, 1 << 22, 1 << 15, 4
# Each feature of a step that a term depends on, with its number of values.
Features = tuple[tuple[Term, int], ...]


class Sharing(NamedTuple):
    """None where the steps differ in too many ways."""

    own: Features | None
    tie: Features | None


def sharing_of(chains: Chains, graph: FactorGraph) -> Sharing:
    own, tie, k = _features(chains, chains.own, graph), _features(chains, chains.tie, graph), chains.states
    # The limit on steps is loose, so that a few more or fewer seldom need other code.
    most_kinds = min(_MOST_OWN_CELLS / k, max(64, graph.store.count(chains.axes) / _STEPS_PER_KIND))
    most_tables = max(2, min(_MOST_TABLES, _MOST_TABLE_CELLS / k**2))
    return Sharing(own if cases(own) <= most_kinds else None, tie if cases(tie) <= most_tables else None)


def cases(features: Features | None) -> int:
    return 0 if features is None else max(1, math.prod(size for _, size in features))


def _features(chains: Chains, term: Term, graph: FactorGraph) -> Features | None:
    def is_feature(part: Term) -> bool:
        is_small = part.kind == "bool" or (part.op == "load" and part.kind == "int" and _is_count(part))
        return part in PLACES or (is_small and bool(part.indices) and part.indices <= PLACES)

    if term not in chains.memo:
        parts = subterms(term, lambda part: not (is_feature(part) or part.indices.isdisjoint(PLACES)))
        chains.memo[term] = [part for part in parts if is_feature(part)]
    if not PLACES.isdisjoint(chains.memo[term]):
        return None
    sizes = [_size(part, graph) for part in chains.memo[term]]
    return tuple(zip(chains.memo[term], map(int, sizes))) if math.isfinite(sum(sizes)) else None


def _is_count(load: Term) -> bool:
    return load.value.domain is not None or load.value.bounds[0] >= 0


def _size(feature: Term, graph: FactorGraph) -> float:
    store = graph.store
    if feature.kind == "bool":
        return 2
    if (array := feature.value).domain:
        return store.limits(array)[1] + 1
    if array.is_random and (array.is_derived or graph.unknown(array).any()):
        return math.inf
    # Rounded up, so that other counts seldom need other code.
    return float(4 ** math.ceil(math.log(np.fmax.reduce(store.values(array), initial=0) + 2, 4)))


def numbered(term: Term, features: Features, number: Term) -> tuple[Term, Term]:
    """The number of a step's case; and the term in the case that has this `number`."""
    own, stride, decoded = ZERO, 1, {}
    for feature, size in features:
        own += maximum(minimum(cast(feature, "int"), size - 1), 0) * stride
        value = floor((number + 0.5) / stride) - size * floor((number + 0.5) / (stride * size))
        decoded[feature], stride = cast(value, feature.kind), stride * size
    return own, rewrite(term, decoded.get)
