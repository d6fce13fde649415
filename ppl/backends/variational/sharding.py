"""A field whose tokens are counted on workers."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ppl.backends.variational.field import Field
from ppl.backends.variational.tokens import Tokens
from ppl.errors import ModelError
from ppl.workers import Shards, Workers, even_slices


@contextmanager
def sharded(field: Field, workers: Workers | None) -> Iterator[None]:
    blocks = [block for block in field.blocks if isinstance(block, Tokens)] if workers else []
    if workers and not blocks:
        raise ModelError(
            "`variational` can use an `executor` only for a plate of separate labels, as in a mixture or a topic model",
            help="leave it out",
        )
    try:
        for block in blocks:
            assert workers
            parts = map(block.cases().part, even_slices(block.repeats.size, workers.count))
            block.shards = Shards(workers, [partial(tuple, part) for part in parts])
        yield
    finally:
        for block in blocks:
            if block.shards:
                block.shards.close()
            block.shards = None
