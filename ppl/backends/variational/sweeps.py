"""Coordinate ascent: each block in turn moves to where the bound is no lower."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from ppl.backends.variational.blocks import Block, Improper
from ppl.backends.variational.field import Field
from ppl.backends.variational.frames import Slopes, State, Summand
from ppl.backends.variational.normal import Normals
from ppl.ir.operations import Numbers

_HALVINGS = 40
# Of the bound's size: a fall that rounding alone could make.
_ROUNDING = 1e-14


def slopes_for(block: Block, state: State, summands: Iterable[tuple[Summand, float]]) -> Slopes:
    """Of these summands, each times a scale."""
    slopes = {array: np.zeros(size) for array, size in block.sizes(state).items()}
    for summand, scale in summands:
        summand.add_slopes(slopes, scale, block.meets_infinity)
    return slopes


def sweep(field: Field, blocks: Iterable[Block] | None = None) -> None:
    for block in field.blocks if blocks is None else blocks:
        for only in block.turns:
            if block.is_exact:
                block.update(field.state, _slopes(field, block), 1.0, only)
            else:
                _cautious_step(field, block, only)


def _slopes(field: Field, block: Block) -> Slopes:
    return slopes_for(block, field.state, ((summand, 1.0) for summand in field.readers[block]))


def _cautious_step(field: Field, block: Block, only: Numbers | None) -> None:
    """The longest of ever shorter steps that leaves the bound no lower."""
    state, before, saved = field.state, field.bound([block]), field.state.saved()

    def succeeds(slopes: Slopes, rate: float) -> bool:
        with suppress(Improper):
            block.update(state, slopes, rate, only)
            if field.bound([block]) >= before - _ROUNDING * abs(before):
                return True
        state.restore(saved)
        return False

    if isinstance(block, Normals):
        block.coast(state)
        if succeeds(_slopes(field, block), 1.0):
            return
        block.halt(state)
        saved = state.saved()
    slopes = _slopes(field, block)
    has_moved = any(succeeds(slopes, 0.5**halvings) for halvings in range(_HALVINGS))
    if not (has_moved or block.meets_infinity or all(np.isfinite(each).all() for each in slopes.values())):
        raise Improper(block.nodes)
