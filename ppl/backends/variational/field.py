"""From a factor graph to the blocks of its approximation and the summands of their bound."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import count
from typing import Any

import numpy as np

from ppl.backends.predictors import smoothed
from ppl.backends.variational.blends import Blend, without_blends
from ppl.backends.variational.blocks import Block, Labels, Misfit, Scope
from ppl.backends.variational.expectation import FLOOR, Expectation
from ppl.backends.variational.families import Scalars, Simplexes
from ppl.backends.variational.finite import Finite
from ppl.backends.variational.frames import POINT, State, Summand, distinct, keys_of
from ppl.backends.variational.normal import Normals
from ppl.backends.variational.tokens import CELLS, Tokens, token_groups
from ppl.backends.variational.wishart import Precisions
from ppl.compiler.program import Factor, Variable
from ppl.data.derived import Batch
from ppl.errors import Intractable, listing
from ppl.factors.graph import FactorGraph
from ppl.factors.pieces import Piece, reading, summands
from ppl.ir.arrays import Array, Defined, Loop, MatrixFunction, constant_array
from ppl.ir.formulas import finite_or_zero, weigh
from ppl.ir.operations import REDUCTIONS, Numbers
from ppl.ir.terms import ZERO, Term, apply, arrays_in, const, load, reduce, rewrite, substitute, subterms
from ppl.results.cases import nodes_read

_MOST_VALUES, _MANY = 1 << 20, 1000


class _Demoted(Exception):
    """These nodes are not conjugate after all."""


class Field:
    """`pinned` are the values of arrays that change from outside, as parameters do, and have no factor.

    The nodes that are named `apart` share no block with any others.
    """

    def __init__(
        self, graph: FactorGraph, pinned: Mapping[Array, Numbers] | None = None, apart: Collection[str] = ()
    ) -> None:
        self.graph, self.state, self._apart = graph, State(graph.store), apart
        self.latents = [node for node in graph.latents if node.stored not in (pinned or {})]
        self.is_latent = reading(graph, {node.stored for node in self.latents})
        self._is_unknown, self.pinned = reading(graph, {node.stored for node in graph.latents}), list(pinned or ())
        # The matrix functions of pinned arrays, each beside those that it is made from.
        read = (
            array
            for group in graph.program.groups(a for f in graph.factors for a in arrays_in(f.term))
            for array in group
        )
        matrices = (array for array in read if isinstance(array.source, MatrixFunction))
        self.made_from = {
            array: graph.sources(array.element)
            for array in matrices
            if self._is_unknown(array.element) and not self.is_latent(array.element)
        }
        self.pin(pinned or {})
        self.state.values[FLOOR] = np.array([-np.inf])
        self._factors: dict[Piece, Factor] = {}
        parts = [part for factor in graph.factors for part in self._split(factor)]
        self._pieces = [part for part in parts if isinstance(part, Piece)]
        self._blends = [part for part in parts if isinstance(part, Blend)]
        self.constants = [
            (self._factors[piece], Summand(State(graph.store), piece.points, piece.weight * piece.term).total())
            for piece in self._pieces
            if self._is_fixed(piece.term)
        ]
        self._pieces = [piece for piece in self._pieces if not self._is_fixed(piece.term)]
        self.finite, self._opened = list[Labels](self._finite_blocks()), set[Variable]()
        while True:
            try:
                self._build()
                break
            except _Demoted:
                continue
        self.link()

    def link(self) -> None:
        """Once the blocks and the summands are settled."""
        readers: dict[Array, list[Summand]] = {}
        for summand in self.summands:
            for array in summand.term.arrays:
                readers.setdefault(array, []).append(summand)
        self.readers = {
            block: list(dict.fromkeys(each for array in block.moments for each in readers.get(array, ())))
            for block in self.blocks
        }
        self.block_of = {node: block for block in self.blocks for node in block.nodes}

    def pin(self, values: Mapping[Array, Numbers]) -> None:
        state = self.state
        state.values.update(values)
        batch = Batch(state.store, 1, {array: state.values[array][:, None] for array in self.pinned})
        for array, sources in self.made_from.items():
            if any(source in values for source in sources):
                state.values[array] = batch.derive(array)[:, 0]

    def _is_fixed(self, term: Term) -> bool:
        return not (self.is_latent(term) or self.state.moves(term))

    def _split(self, factor: Factor) -> Iterator[Piece | Blend]:
        """A sum over a domain stays whole, since arrays that broadcast cost less than flat ones."""
        whole = Piece(
            self.graph.instances(factor).reading(self.state.read), rewrite(smoothed(factor.term), self._plain)
        )

        def is_choice(term: Term) -> bool:
            return term.kind == "bool" and self._is_fixed(term)

        for piece in summands(whole, is_choice, lambda _: True, lambda _: False):
            for part in without_blends(self.graph, piece, self._is_fixed) if self.is_latent(piece.term) else [piece]:
                self._factors[part if isinstance(part, Piece) else part.source] = factor
                yield part

    def _plain(self, term: Term) -> Term | None:
        """Stored values are written out, and a softmax loses the shift that only keeps it in range."""
        if not self._is_unknown(term):
            return term
        if (
            term.op == "if"
            and self.is_latent(term)
            and term.args[1].op == "greatest"
            and term is finite_or_zero(term.args[1])
        ):
            return ZERO
        if term.op == "load" and isinstance(term.value.source, Defined) and self._is_unknown(load(term.value)):
            if term.value in self.graph.program.recursive_arrays:
                raise Intractable(f"the `let` `{term.value.name}` recurs on unknowns", term.value.span)
            return rewrite(self._element(term.value, term.value.source.term, term.args[0]), self._plain)
        return None

    def _element(self, array: Array, term: Term, address: Term) -> Term:
        """`term`, which is over the axes of `array`, at one of its addresses."""
        positions = self.graph.store.instances(array.axes).indices
        return substitute(term, {axis.over: load(constant_array(positions[axis.over]), address) for axis in array.axes})

    def _finite_blocks(self) -> Iterator[Finite | Tokens]:
        graph, nodes = self.graph, [node for node in self.latents if not node.is_continuous]
        for node in nodes:
            low, high = graph.store.limits(node.stored)
            if high - low >= _MOST_VALUES:
                raise Intractable(f"{node} is a count with too many values to list", node.span)
        pieces: dict[Array, list[Piece]] = {node.stored: [] for node in nodes}
        for piece in self._pieces:
            for array in piece.term.arrays.intersection(pieces):
                pieces[array].append(piece)
        yield from (Tokens(graph, [], blend, self._is_fixed) for blend in self._blends)
        blended = {array for blend in self._blends for array in blend.source.term.arrays}
        for node in (node for node in nodes if node.stored in blended):
            raise Intractable(f"{node} picks among weighted sums of unknown probabilities", node.span)
        groups = token_groups(graph, nodes, self._pieces)
        for group in groups:
            own = [piece for piece in self._pieces if any(node.stored in piece.term.arrays for node in group)]
            with self._blaming(own[0] if own else None):
                yield Tokens(graph, group, own, self._is_fixed)
        yield from (Finite(graph, node, pieces[node.stored]) for node in nodes if all(node not in g for g in groups))

    def _continuous_blocks(self) -> Iterator[Block]:
        graph, reals = self.graph, []
        for node in (node for node in self.latents if node.is_continuous):
            limits = graph.store.limits(node.stored)
            if node.support in ("simplex", "covariance"):
                yield Simplexes(graph, node) if node.support == "simplex" else Precisions(graph, node)
            elif node.support == "correlation":
                raise Intractable(f"{node} is a correlation matrix; only a Wishart precision is conjugate", node.span)
            elif limits == (-math.inf, math.inf):
                reals.append(node)
            elif limits in ((0, 1), (0, math.inf)) and node not in self._opened:
                yield Scalars(graph, node, "unit" if limits[1] == 1 else "positive")
            else:
                yield Normals(graph, self.state, [node], False)
        groups = self._gaussian_groups(reals)
        for part in (part for group in groups for part in self._by_size(group)):
            sides = ([node for node in part if (node.name in self._apart) == side] for side in (True, False))
            yield from (Normals(graph, self.state, side, len(groups) > 1) for side in sides if side)

    def _by_size(self, nodes: list[Variable]) -> tuple[list[Variable], ...]:
        """Beside tokens, a vector for each document is kept from the shared unknowns that only its prior ties it to.

        It then falls into small dense matrices, which are far quicker to factorise.
        """
        arrays, has_tokens = {node.stored for node in nodes}, any(isinstance(block, Tokens) for block in self.finite)

        def stands_apart(node: Variable) -> bool:
            terms = (piece.term for piece, factor in self._factors.items() if factor.owner is not node)
            is_large = node.is_vector and len(node.axes) > 1 and self.graph.store.count(node.axes) > _MANY
            return is_large and not any(node.stored in term.arrays and len(term.arrays & arrays) > 1 for term in terms)

        large = list(filter(stands_apart, nodes)) if has_tokens else []
        return large, [node for node in nodes if node not in large]

    def _gaussian_groups(self, nodes: Sequence[Variable]) -> list[list[Variable]]:
        """As few as leave apart the nodes that multiply each other."""
        arrays, apart = {node.stored for node in nodes}, set[tuple[Array, Array]]()
        for part in (part for piece in self._pieces for part in subterms(piece.term, self.is_latent)):
            if part.op in ("mul", "weigh", "div"):
                left, right = (arg.arrays & arrays for arg in part.args)
                apart |= {pair for a in left - right for b in right - left for pair in ((a, b), (b, a))}
        groups: dict[int, list[Variable]] = {}
        for node in nodes:
            free = (
                at for at in count() if all((node.stored, other.stored) not in apart for other in groups.get(at, ()))
            )
            groups.setdefault(next(free), []).append(node)
        return list(groups.values())

    @contextmanager
    def _blaming(self, piece: Piece | None) -> Iterator[None]:
        try:
            yield
        except Misfit as misfit:
            scalars = {
                node for node in misfit.nodes if node.is_continuous and node.support in ("positive", "unit", "real")
            }
            if scalars - self._opened:
                self._opened |= scalars
                raise _Demoted from None
            factor = self._factors.get(piece) if piece else None
            what = "the model" if not factor else f"the distribution of {factor.owner}" if factor.owner else "a factor"
            span = factor.span if factor else misfit.nodes[0].span
            raise Intractable(f"{what} reads {listing(misfit.nodes)} {misfit.how}", span) from None

    def _build(self) -> None:
        for labels in (block for block in self.finite if isinstance(block, Finite)):
            labels.forget_tallies()
        with self._blaming(None):
            continuous = list(self._continuous_blocks())
        # Locations move before scales, and both before the labels that a start has set.
        self.continuous = sorted(
            continuous, key=lambda block: not (isinstance(block, Normals) and block.nodes[0].support == "real")
        )
        self.blocks: list[Block] = [*self.continuous, *self.finite]
        self._block_of: dict[Array, Block] = {node.stored: block for block in self.blocks for node in block.nodes}
        for block in self.blocks:
            own = block.moments if isinstance(block, Normals) else [block.root] if isinstance(block, Precisions) else []
            self._block_of |= dict.fromkeys(own, block)
        self._expectation = Expectation(self.state, self._block_of)
        self.summands: list[Summand] = []
        self.factor_of: dict[Summand, Factor] = {}
        # The factors with hard constraints on continuous unknowns, which the bound leaves out.
        self.walls: dict[Factor, None] = {}
        self.tables: dict[Array, Summand] = {}
        for block in self.blocks:
            for table in block.tables if isinstance(block, Tokens) else ():
                assert isinstance(block, Tokens)
                lane = Loop(block.lane, const(block.width))
                expected = self._expected(table.term, Scope(table.points, (lane,)), table.source)
                term = reduce("sum", *lane, weigh(load(table.counts, CELLS * block.width + lane.over), expected))
                self.tables[table.counts] = self._add(Scope(table.points), term, table.source)
        for piece in [*self._pieces, *self._jacobians()]:
            if not any(isinstance(self._block_of.get(array), Tokens) for array in piece.term.arrays):
                scope, repeats = self._without_repeats(piece)
                self._add(scope, repeats * self._expected(piece.weight * piece.term, scope, piece), piece)
        for block in self.blocks:
            with self._blaming(None):
                block.finish()

    def _jacobians(self) -> Iterator[Piece]:
        for block in self.blocks:
            for node, interval in block.ranges.items() if isinstance(block, Normals) else ():
                if isinstance(block, Normals) and not interval.is_whole:
                    points = self.graph.store.instances(node.axes).select(self.graph.unknown(node.stored))
                    piece = Piece(points, interval.log_slope(load(block.means[node], node.stored.address)))
                    self._factors[piece] = Factor(node.axes, ZERO, node.span, node)
                    yield piece

    def _without_repeats(self, piece: Piece) -> tuple[Scope, Term]:
        """A reduction is worked out once for points that are alike."""
        points, repeats = piece.points, const(1)
        if len(points) > 1 and any(part.op in REDUCTIONS for part in subterms(piece.term)):
            firsts, which = distinct(map(points.full, keys_of(piece.term, points.indices, self._is_fixed)), len(points))
            if firsts.size < len(points):
                points, repeats = points.select(firsts), load(constant_array(np.bincount(which) + 0.0), POINT)
        return Scope(points.with_index(POINT, np.arange(len(points)))), repeats

    def _expected(self, term: Term, scope: Scope, source: Piece) -> Term:
        self._expectation.met_wall = False
        with self._blaming(source):
            found = self._expectation.of(rewrite(term, self._in_blocks), scope)
        if self._expectation.met_wall:
            self.walls[self._factors[source]] = None
        return found

    def _add(self, scope: Scope, term: Term, source: Piece) -> Summand:
        self.summands.append(Summand(self.state, scope.points, term, self._expectation.held))
        self.factor_of[self.summands[-1]] = self._factors[source]
        return self.summands[-1]

    def _in_blocks(self, term: Term) -> Term | None:
        """With Gaussian nodes on their open scales, and Cholesky factors as their blocks know them."""
        if not self.is_latent(term):
            return term
        if term.op != "load":
            return None
        block, address = self._block_of.get(term.value), rewrite(term.args[0], self._in_blocks)
        if isinstance(block, Normals):
            node = self.graph.program.variable_of[term.value]
            return block.ranges[node].value(load(block.means[node], address))
        is_root = isinstance(term.value.source, MatrixFunction) and self.is_latent(load(term.value))
        return self._root(term.value, address) if is_root else None

    def _root(self, array: Array, address: Term) -> Term:
        """The Cholesky factor of a precision matrix, or of a multiple of one."""
        assert isinstance(array.source, MatrixFunction)
        operand, scale = array.source.operand, const(1)
        element = operand.source.term if isinstance(operand.source, Defined) else operand.element
        inner = {axis.over for axis in operand.axes[-2:]}
        while element.op in ("mul", "div") and any(inner.isdisjoint(arg.indices) for arg in element.args):
            first, second = element.args[0], element.args[1] ** (1 if element.op == "mul" else -1)
            element, scale = (first, scale * second) if inner.isdisjoint(second.indices) else (second, scale * first)
        block = self._block_of.get(element.value) if element.op == "load" else None
        if array.source.function != "cholesky" or not isinstance(block, Precisions) or inner & scale.indices:
            nodes = [self.graph.program.variable_of[each] for each in self.graph.sources(array.element)]
            raise Misfit(nodes, "through a matrix function; only a Wishart node given as `precision=` is conjugate")
        if not operand.is_derived:
            return load(block.root, address)
        row, column = block.split(address)
        corner = apply("int", row / block.order**2) * block.order**2
        start, scale = (self._element(operand, part, corner) for part in (element.args[0], scale))
        return rewrite(scale, self._in_blocks) ** 0.5 * load(block.root, start + (row - corner) + column)

    def keep(self, wanted: Iterable[Term]) -> None:
        """Lifts the limit on the chances of the tokens that these read."""
        for array in (array for term in wanted for array in nodes_read(self.graph, term)):
            if isinstance(block := self._block_of.get(array), Tokens):
                block.is_asked_for = True

    def saved(self) -> Any:
        """After a sweep."""
        return self.state.saved()

    def restore(self, saved: Any) -> None:
        self.state.restore(saved)

    def faults(self) -> list[str]:
        return [fault for block in self.blocks if isinstance(block, Normals) and (fault := block.fault(self.state))]

    def completed(self, summands: list[Summand], arrays: Sequence[Array]) -> list[Summand]:
        """Given those here that read these arrays: with any that are elsewhere."""
        return summands

    def bound(self, blocks: Iterable[Block] | None = None) -> float:
        """Or only the part of it that these blocks can change."""
        own = self.summands if blocks is None else [each for block in blocks for each in self.readers[block]]
        entropy = sum(block.entropy(self.state) for block in (self.blocks if blocks is None else blocks))
        constant = sum(each for _, each in self.constants) if blocks is None else 0
        found = constant + sum(summand.total() for summand in own) + entropy
        return -math.inf if math.isnan(found) else float(found)
