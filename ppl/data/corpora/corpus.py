"""Documents as numbered words, with a table that has a row for each."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from ppl.arguments import whole
from ppl.data.cells import folded
from ppl.data.columns import objects
from ppl.data.corpora.words import Tokeniser
from ppl.data.entries import as_cells, is_nested
from ppl.errors import DataError, counted, did_you_mean, listing
from ppl.ir.evaluate import ranges, row_numbers
from ppl.ir.operations import Numbers


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) <= 1:
        raise DataError(f"`{name}` must be a share above 0 and at most 1, not {value!r}")
    return float(value)


def generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(None if seed is None else whole("seed", seed, 0))


@dataclass(frozen=True, eq=False, repr=False)
class Corpus:
    """Document `d` is `codes[starts[d]:starts[d + 1]]`, which are positions in `vocabulary`.

    `corpus[d]` gives its words; a slice, a mask or a list of numbers gives a smaller corpus.
    """

    codes: Numbers
    starts: Numbers
    vocabulary: Sequence[Any]
    columns: Mapping[str, Numbers] = field(default_factory=dict)
    # How its text was split, and so how new text must be.
    tokeniser: Tokeniser = field(default_factory=Tokeniser)

    def __len__(self) -> int:
        return self.starts.size - 1

    def __iter__(self) -> Iterator[list[Any]]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        empty = int((self.lengths == 0).sum())
        text = counted(len(self), "document") + f" ({empty:,} empty)" * bool(empty)
        text += f", {counted(self.codes.size, 'token')}, {counted(len(self.vocabulary), 'distinct word')}"
        return text + f"; columns {listing(self.columns)}" * bool(self.columns)

    @cached_property
    def lengths(self) -> Numbers:
        return np.diff(self.starts)

    def number(self, document: Any) -> int:
        if isinstance(document, bool) or not isinstance(document, Integral) or not 0 <= int(document) < len(self):
            raise DataError(f"there is no document {document!r}", help=f"they are numbered from 0 to {len(self) - 1}")
        return int(document)

    def __getitem__(self, which: Any) -> Any:
        if not (isinstance(which, slice) or is_nested(which)):
            at = self.number(which)
            return [self.vocabulary[code] for code in self.codes[self.starts[at] : self.starts[at + 1]].tolist()]
        try:
            rows = np.arange(len(self))[which if isinstance(which, slice) else np.asarray(which) if len(which) else []]
        except (IndexError, TypeError) as error:
            raise DataError(f"cannot pick these from {counted(len(self), 'document')}: {error}") from None
        lengths = self.lengths[rows]
        codes = self.codes[ranges(self.starts[rows], lengths)]
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        return replace(self, codes=codes, starts=np.append(0, lengths.cumsum()), columns=columns)

    def column(self, name: str) -> Numbers:
        found = [name] if name in self.columns else [each for each in self.columns if folded(each) == folded(str(name))]
        if len(found) != 1:
            cure = did_you_mean(str(name), self.columns, f"its columns are {listing(self.columns) or 'none'}")
            raise DataError(f"the corpus has no column `{name}`", help=cure)
        return self.columns[found[0]]

    def cells_of(self, name: str, values: Any) -> Numbers:
        """A value for each document, from those values or from the name of a column."""
        if isinstance(values, str):
            return self.column(values)
        if not is_nested(values) or len(values) != len(self):
            found = counted(len(values), "value") if is_nested(values) else "one value"
            raise DataError(f"`{name}` has {found}, but the corpus has {counted(len(self), 'document')}")
        is_flat = not any(map(is_nested, values))
        return np.asarray(as_cells(values)) if is_flat else objects(list(values))

    def with_columns(self, **columns: Any) -> Corpus:
        """Each is a value for each document, or the name of a column to copy."""
        added = {name: self.cells_of(name, values) for name, values in columns.items()}
        rest = {name: cells for name, cells in self.columns.items() if folded(name) not in map(folded, added)}
        return replace(self, columns=rest | added)

    def periods(self, by: Any, every: int | str | None = None) -> list[Any]:
        """The period of each document, from a column of dates or numbers. `every` is a span, or "month"."""
        from ppl.data.corpora.periods import periods

        return periods(by if isinstance(by, str) else "by", self.cells_of("by", by), every)

    def split(self, share: float = 0.1, seed: int | None = 0) -> tuple[Corpus, Corpus]:
        """The documents to fit, and a random `share` of them to hold out."""
        is_held = generator(seed).permutation(len(self)) < max(1, round(fraction("share", share) * len(self)))
        return self[~is_held], self[is_held]

    def counts(self) -> Any:
        """A sparse array with a row for each document and a column for each word."""
        from scipy.sparse import csr_array

        cells = np.ones(self.codes.size, dtype=np.int64), (row_numbers(self.starts), self.codes)
        return csr_array(cells, shape=(len(self), len(self.vocabulary)))

    def keeping(self, mask: Numbers) -> Corpus:
        """Only these tokens. Every document keeps its row."""
        if mask.all():
            return self
        return replace(self, codes=self.codes[mask], starts=np.append(0, mask.cumsum())[self.starts])

    def in_vocabulary(self, vocabulary: Sequence[Any]) -> Corpus:
        """Without the words that it lacks."""
        places = {word: at for at, word in enumerate(vocabulary)}
        codes = np.array([places.get(word, -1) for word in self.vocabulary], dtype=np.int32)[self.codes]
        return replace(self, codes=codes, vocabulary=vocabulary).keeping(codes >= 0)

    def pruned(self, min_count: int, max_share: float) -> Corpus:
        """Without the words that occur fewer times than `min_count`, or in more than `max_share` of the documents."""
        if min_count == 1 and max_share == 1:
            return self
        is_kept = np.bincount(self.codes, minlength=len(self.vocabulary)) >= min_count
        if max_share < 1:
            is_kept &= np.bincount(self.counts().indices, minlength=is_kept.size) <= max_share * len(self)
        return self.in_vocabulary(tuple(self.vocabulary[at] for at in np.flatnonzero(is_kept).tolist()))
