"""What `ppl.topics.fit` returns."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ppl.arguments import whole
from ppl.data.cells import as_label, folded
from ppl.data.corpora.corpus import Corpus, generator
from ppl.data.corpora.reading import corpus_of
from ppl.errors import DataError, counted, visible, within_limits
from ppl.ir.evaluate import ranks_within, row_numbers
from ppl.ir.labels import show_literal
from ppl.ir.operations import Numbers
from ppl.model import Model
from ppl.results.posterior import Posterior
from ppl.results.summary import footer
from ppl.results.tables import show_table
from ppl.topics.lessons import Lessons, run_again
from ppl.topics.storage import read, save
from ppl.topics.tables import Tables
from ppl.topics.trends import MOST_PANELS, Trends, trends_of

if TYPE_CHECKING:
    from ppl.pictures.chart import Chart


class Score(NamedTuple):
    """`log_likelihood` is the mean over the `tokens` that were scored. `unknown` counts those that were left out."""

    perplexity: float
    log_likelihood: float
    tokens: int
    unknown: int

    def __str__(self) -> str:
        text = f"perplexity {self.perplexity:.6g}, by completing {counted(self.tokens, 'token')}"
        return text + f"; {counted(self.unknown, 'unknown word')} left out" * bool(self.unknown)


class Token(NamedTuple):
    word: Any
    topic: Any
    probability: float


class Neighbour(NamedTuple):
    document: int
    similarity: float


@dataclass(frozen=True, eq=False, repr=False)
class Topics:
    """Topics, and how the documents of `corpus` use them. A topic is a place in `labels`."""

    model: Model
    corpus: Corpus
    lessons: Lessons
    tables: Tables
    labels: list[Any]
    # How it was found.
    notes: list[str]
    converged: bool
    # For each topic, from 0 to 1: how closely the other chains found it too.
    stability: Numbers | None = None
    # None after `load`.
    posterior: Posterior | None = None
    # For new documents: how many words of each the vocabulary lacks.
    unknown: Numbers | None = None

    @property
    def shares(self) -> Numbers:
        """(documents, topics)"""
        return self.tables.shares.copy()

    @cached_property
    def _masses(self) -> Numbers:
        """How many tokens each document has in each topic. An empty one counts only if all are."""
        return np.asarray(self.tables.shares * np.maximum(self.corpus.lengths, 1e-9)[:, None])

    @property
    def sizes(self) -> Numbers:
        """Each topic's share of all the tokens."""
        return np.asarray(self._masses.sum(axis=0) / self._masses.sum())

    @property
    def words(self) -> Numbers:
        """(topics, vocabulary). Topics that drift are averaged over the corpus."""
        return self.tables.words(self._masses)

    def top_words(self, n: int = 10, **where: Any) -> list[list[Any]]:
        """For each topic, likeliest first. With `period=1900` or another column, as they are in those documents."""
        order = self.ranked(n, where)[0]
        return [[self.corpus.vocabulary[code] for code in row] for row in order.tolist()]

    def ranked(self, n: int, where: Mapping[str, Any]) -> tuple[Numbers, Numbers]:
        """The places of each topic's top words in the vocabulary, and their probabilities."""
        masses = self._masses
        for name, value in where.items():
            cells = [folded(str(as_label(cell, True))) for cell in [value, *self.corpus.column(name).tolist()]]
            masses = masses * np.array([cell == cells[0] for cell in cells[1:]])[:, None]
            if not masses.any():
                raise DataError(f"no document has {show_literal(value)} in `{name}`")
        words = self.tables.words(masses)
        order = np.argsort(-words, axis=1, kind="stable")[:, : whole("n", n)]
        return order, np.take_along_axis(words, order, axis=1)

    @cached_property
    def assignments(self) -> list[Numbers]:
        """For each document, the likeliest topic of each token."""
        topics = self.tables.assignments(self.corpus, 0, self.corpus.codes.size)[0]
        return np.split(topics, self.corpus.starts[1:-1])

    def tokens(self, document: int) -> list[Token]:
        """Each word of a document, with its likeliest topic and the probability of that."""
        at = self.corpus.number(document)
        topics, chances = self.tables.assignments(self.corpus, *self.corpus.starts[at : at + 2].tolist())
        return list(map(Token, self.corpus[at], map(self.labels.__getitem__, topics.tolist()), chances.tolist()))

    def _known(self, documents: Any, text: str | None) -> tuple[Corpus, Numbers]:
        """New documents in this vocabulary, and how many words each lost."""
        whole_corpus = corpus_of(documents, self.corpus.tokeniser, text)
        if not len(whole_corpus):
            raise DataError("there are no new documents")
        kinds = {isinstance(word, str) for each in (whole_corpus, self.corpus) for word in each.vocabulary[:1]}
        if len(kinds) > 1:
            cure = "give the words of the numbered one, with `vocabulary=` or `--vocab`"
            raise DataError("one corpus has words, but the other has only their numbers", help=cure)
        corpus = whole_corpus.in_vocabulary(self.corpus.vocabulary)
        return replace(corpus, tokeniser=self.corpus.tokeniser), whole_corpus.lengths - corpus.lengths

    @within_limits
    def infer(self, documents: Any, text: str | None = None, data: Any = None, **options: Any) -> Topics:
        """The same topics in new documents, which may be anything that `read` takes. Unknown words are left out."""
        corpus, unknown = self._known(documents, text)
        found = run_again(self.model, self.lessons, corpus, data, options)
        notes = footer(found.posterior) + [f"{counted(unknown.sum(), 'unknown word')} left out"] * bool(unknown.any())
        about: dict[str, Any] = {
            "notes": notes,
            "converged": self.converged and found.posterior.converged,
            "unknown": unknown,
        }
        return replace(self, corpus=corpus, tables=found.tables, posterior=found.posterior, **about)

    @within_limits
    def score(
        self, documents: Any, text: str | None = None, data: Any = None, seed: int | None = 0, **options: Any
    ) -> Score:
        """By completion: a random half of each document's tokens gives its shares, which predict the other half."""
        corpus, unknown = self._known(documents, text)
        rows = row_numbers(corpus.starts)
        is_seen = np.empty(rows.size, dtype=bool)
        is_seen[np.lexsort((generator(seed).random(rows.size), rows))] = ranks_within(corpus.lengths) % 2 == 0
        rest = corpus.keeping(~is_seen)
        if not rest.codes.size:
            raise DataError("there is nothing to score, as no document has two known words")
        tables = run_again(self.model, self.lessons, corpus.keeping(is_seen), data, {"seed": seed, **options}).tables
        with np.errstate(divide="ignore"):
            total = sum(np.log(joint.sum(axis=1)).sum() for _, joint in tables.joint(rest, 0, rest.codes.size))
        mean = float(total) / rest.codes.size
        return Score(float(np.exp(-mean)), mean, rest.codes.size, int(unknown.sum()))

    def similar(self, to: Any, n: int = 10, **options: Any) -> list[Neighbour]:
        """The documents whose shares are nearest, by the Bhattacharyya coefficient, which is 1 for equal shares.

        `to` is a document's number, a new text, a list of words or a corpus of one document.
        """
        is_wanted = self.corpus.lengths > 0
        if isinstance(to, Integral):
            own, at = self, self.corpus.number(to)
            is_wanted[at] = False
        else:
            own, at = self.infer(to if isinstance(to, Corpus) else [to], **options), 0
            if len(own.corpus) > 1:
                raise DataError(f"`similar` takes one document, not {len(own.corpus):,}")
        if not own.corpus.lengths[at]:
            raise DataError("the document has no known word, so nothing is like it")
        scores = np.minimum(np.sqrt(self.tables.shares) @ np.sqrt(own.tables.shares[at]), 1)
        order = np.argsort(-scores, kind="stable")
        return [Neighbour(at, float(scores[at])) for at in order[is_wanted[order]][: whole("n", n)].tolist()]

    def trends(self, by: Any, every: int | str | None = None) -> Trends:
        """Each topic's share of the tokens in each period or group. The arguments are those of `Corpus.periods`."""
        name = by if isinstance(by, str) else "period"
        masses = self.tables.shares * self.corpus.lengths[:, None]
        return trends_of(name, self.corpus.periods(by, every), masses, self.labels, self.top_words(4))

    def plot(self, n: int = 10) -> Chart:
        """The `n` likeliest words of each topic, or of the largest topics if there are many."""
        from ppl.pictures.arrays import ranking
        from ppl.pictures.chart import Chart, Panel

        (order, chances), sizes, panels = self.ranked(n, {}), self.sizes, []
        for at in sorted(np.argsort(-sizes, kind="stable")[:MOST_PANELS].tolist()):
            draw = partial(ranking, [self.corpus.vocabulary[code] for code in order[at]], chances[at])
            panels.append(
                Panel(f"{self.labels[at]}: {sizes[at]:.1%} of the words", draw, height=0.6 + 0.15 * order.shape[1])
            )
        rest = len(self.labels) - len(panels)
        return Chart(panels, [f"not shown: {counted(rest, 'smaller topic')}"] * bool(rest))

    def save(self, path: str | os.PathLike[str]) -> Path:
        """All but `posterior`, for `ppl.topics.load`. The name ends in `.topics`."""
        return save(self, path)

    def show(self, n: int = 8) -> str:
        """A table of the topics, with `n` words of each."""
        columns = {"topic": list(map(str, self.labels)), "share": [f"{size:.1%}" for size in self.sizes]}
        if self.stability is not None:
            columns["stability"] = [f"{each:.2f}" for each in self.stability]
        lines = show_table(list(columns), list(zip(*columns.values()))).split("\n")
        words = ["words", *(visible(" ".join(map(str, row))) for row in self.top_words(n))]
        return "\n".join([*map("{}  {}".format, lines, words), "", repr(self.corpus), *self.notes])

    def __repr__(self) -> str:
        return self.show()


@within_limits
def load(path: str | os.PathLike[str]) -> Topics:
    """What `Topics.save` wrote."""
    return read(path, Topics)
