"""Stochastic passes through a plate, which bring what its elements share near its optimum in few passes."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from ppl import progress
from ppl.backends.variational.blocks import Block, Improper
from ppl.backends.variational.families import Scalars, Simplexes
from ppl.backends.variational.field import Field
from ppl.backends.variational.frames import Summand
from ppl.backends.variational.sweeps import slopes_for
from ppl.backends.variational.tokens import Tokens
from ppl.compiler.program import Variable
from ppl.errors import Intractable
from ppl.ir.arrays import Domain
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.reads import reads_of
from ppl.ir.terms import ZERO, substitute

_LOCAL_STEPS = 4
# The rate of the t-th step is (1 + t / _DELAY) ** -_FORGETTING, so its sum diverges and that of its squares does not.
_DELAY, _FORGETTING = 2.0, 0.6


class Minibatches:
    """The plate is that of the groups which tokens belong to, such as documents, or else the tokens' outermost."""

    def __init__(self, field: Field, size: int) -> None:
        tokens = [block for block in field.finite if isinstance(block, Tokens)]
        if not tokens:
            raise Intractable("`batch_size` is for a plate of finite unknowns, such as the labels of a mixture")
        self.field, self._tokens = field, max(tokens, key=lambda block: block.size)
        self.plate, self._members = self._groups()
        self.size = field.graph.store.shape(self._axes_of_plate)[0]
        self.count = -(-self.size // size)
        on_plate = [block for block in field.continuous if any(self._is_local(node) for node in block.nodes)]
        for block in on_plate:
            if not isinstance(block, Scalars | Simplexes) or not field.graph.unknown(block.nodes[0].stored).all():
                raise Intractable(f"with `batch_size`, {block.nodes[0]} would have to be a Dirichlet, Gamma or Beta")
        self._locals = {block: self._owners(block.nodes[0]) for block in on_plate}
        self._shared = [block for block in field.blocks if block not in self._locals and block is not self._tokens]
        tables = {field.tables[array] for array in self._tokens.moments}
        self._others = {
            summand: self._read_by(summand, block)
            for block in on_plate
            for summand in field.readers[block]
            if summand not in tables
        }

    def _is_local(self, node: Variable) -> bool:
        return len(node.axes) > node.rank and node.axes[0].domain.same_as(self.plate)

    def _owners(self, node: Variable) -> Numbers:
        return self.field.graph.store.instances(node.axes).indices[node.axes[0].over]

    def _groups(self) -> tuple[Domain, Numbers]:
        """The plate, and each distinct token's place in it."""
        block, variables = self._tokens, self.field.graph.program.variable_of
        for table, rows in zip(block.tables, block.token_rows()):
            for read in reads_of(table.term, lambda array: variables.get(array) in self.field.latents):
                node = variables[read.array]
                if len(node.axes) > node.rank and (rows >= 0).all() and len(block.nodes) <= 1:
                    ends = (
                        {over: ZERO for over, _ in read.loops} | {block.lane: ZERO + end}
                        for end in (0, block.width - 1)
                    )
                    addresses = [substitute(read.address, end) for end in ends]
                    if any(map(self.field.is_latent, addresses)):
                        continue
                    first, last = (self._owners(node).take(table.points.full(each), mode="clip") for each in addresses)
                    if np.array_equal(first, last) and np.unique(first).size > 1 and node.support == "simplex":
                        self._axes_of_plate = node.axes[:1]
                        return node.axes[0].domain, first[rows]
        if not block.nodes:
            raise Intractable("with `batch_size`, give each element of the plate its label as a node")
        self._axes_of_plate = block.nodes[0].axes[:1]
        return self._axes_of_plate[0].domain, self._owners(block.nodes[0])[block.firsts]

    def _read_by(self, summand: Summand, block: Block) -> Numbers:
        """Each point's place in the plate."""
        places = []
        for read in reads_of(summand.term, block.moments.__contains__):
            address = substitute(read.address, {over: ZERO for over, _ in read.loops})
            places.append(
                self._locals[block].take(summand.points.reading(self.field.state.read).full(address), mode="clip")
            )
        if not all(np.array_equal(places[0], other) for other in places):
            raise Intractable(f"with `batch_size`, no term may tie two elements of {block.nodes[0]}")
        return places[0]

    def _parts(self, batch_of: Numbers, places: Numbers) -> Iterator[Numbers]:
        order = batch_of[places].argsort(kind="stable")
        cuts = np.append(0, np.bincount(batch_of[places], minlength=self.count).cumsum())
        return (order[start:stop] for start, stop in pairwise(cuts))

    def run(self, passes: int, rng: np.random.Generator) -> None:
        steps = 0
        for _ in range(passes):
            batch_of = rng.permutation(self.size) % self.count
            elements = {block: self._parts(batch_of, owners) for block, owners in self._locals.items()}
            points = {summand: self._parts(batch_of, places) for summand, places in self._others.items()}
            for kinds in self._parts(batch_of, self._members):
                tokens = self._tokens.restricted(kinds)
                narrowed = {summand: summand.points.select(next(own)) for summand, own in points.items()}
                narrowed |= {self.field.tables[table.counts]: table.points for table in tokens.tables}
                rate = (1 + (steps + 1) / _DELAY) ** -_FORGETTING
                self._step(tokens, narrowed, {block: next(own) for block, own in elements.items()}, rate)
                steps += 1
                progress.report("minibatches", steps / (passes * self.count))

    def _step(self, tokens: Tokens, points: dict[Summand, Points], elements: dict[Block, Numbers], rate: float) -> None:
        state, readers = self.field.state, self.field.readers
        batch = {summand: summand.at(own) for summand, own in points.items()}
        changing = {summand for block in elements for summand in readers[block]}
        logs = slopes_for(tokens, state, ((batch[each], 1.0) for each in readers[self._tokens]))
        for _ in range(_LOCAL_STEPS if elements else 0):
            tokens.update(state, logs)
            for block, only in elements.items():
                block.update(
                    state, slopes_for(block, state, ((batch[each], 1.0) for each in readers[block])), 1.0, only
                )
            stale = [each for each in readers[self._tokens] if each in changing]
            fresh = slopes_for(tokens, state, ((batch[each], 1.0) for each in stale))
            logs |= {array: fresh[array] for array in fresh if self.field.tables[array] in changing}
        tokens.update(state, logs)
        for block in self._shared:
            scaled = [(batch[each], float(self.count)) if each in batch else (each, 1.0) for each in readers[block]]
            for turn in block.turns:
                try:
                    block.update(state, slopes_for(block, state, scaled), rate if block.is_exact else rate / 2, turn)
                except Improper:
                    # A noisy curvature may be negative. The sweeps that follow find any true fault.
                    continue
        del state.own[tokens]
