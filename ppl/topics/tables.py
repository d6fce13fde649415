"""A mixture's numbers, worked out at the posterior means. Any method gives those."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import product
from math import prod
from typing import NamedTuple

import numpy as np

from ppl.compiler.program import Variable
from ppl.data.corpora.corpus import Corpus
from ppl.data.derived import DRAW, Batch
from ppl.data.store import Store
from ppl.errors import Intractable
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, arrays_in, subterms
from ppl.results.posterior import Posterior
from ppl.topics.mixture import DOCUMENT, TOPIC, WORD, Mixture

_MOST_CELLS, _CELLS_AT_ONCE = 1 << 28, 1 << 20


class Tables(NamedTuple):
    """A context is whatever a document's topics depend on, such as its period; a variant is a setting of a token's
    other choices, such as a switch to background words. Most models have one of each.
    """

    # (contexts, words, variants, topics), summing to 1 over the words.
    chances: Numbers
    # For each document.
    contexts: Numbers
    # (documents, variants, topics): the chances for one more token.
    weights: Numbers
    # (documents, topics)
    shares: Numbers
    # Each token's likeliest topic and its probability, where they do not follow from the rest.
    topics: Numbers | None = None
    certainties: Numbers | None = None

    def joint(self, corpus: Corpus, first: int, stop: int) -> Iterator[tuple[Numbers, Numbers]]:
        """Some tokens at a time: their documents, and the chance of each topic together with the token's word."""
        step = max(1, _CELLS_AT_ONCE // self.weights[0].size)
        for start in range(first, stop, step):
            tokens = np.arange(start, min(start + step, stop))
            rows = corpus.starts.searchsorted(tokens, side="right") - 1
            yield (
                rows,
                np.einsum("nok,nok->nk", self.weights[rows], self.chances[self.contexts[rows], corpus.codes[tokens]]),
            )

    def assignments(self, corpus: Corpus, first: int, stop: int) -> tuple[Numbers, Numbers]:
        if self.topics is not None and self.certainties is not None:
            return self.topics[first:stop], self.certainties[first:stop]
        parts = [(joint.argmax(axis=1), _normalised(joint).max(axis=1)) for _, joint in self.joint(corpus, first, stop)]
        topics, certainties = zip((np.zeros(0, dtype=np.intp), np.zeros(0)), *parts)
        return np.concatenate(topics), np.concatenate(certainties)

    def words(self, masses: Numbers) -> Numbers:
        """(topics, words), averaged over the contexts by each document's `masses` in each topic."""
        weights = np.zeros((len(self.chances), masses.shape[1]))
        np.add.at(weights, self.contexts, masses + 1e-12 * masses.any(axis=1, keepdims=True))
        # A switch to background words has one variant in which the topics differ.
        variant = np.ptp(self.chances[0], axis=2).sum(axis=0).argmax()
        return np.asarray(np.einsum("cvk,kc->kv", self.chances[:, :, variant], _normalised(weights.T)))


def _normalised(rows: Numbers) -> Numbers:
    """A row of zeros becomes even."""
    totals = rows.sum(axis=-1, keepdims=True)
    return np.asarray(np.divide(rows, totals, out=np.full(rows.shape, 1 / rows.shape[-1]), where=totals > 0))


def typical(posterior: Posterior, node: Variable) -> Numbers:
    """As stored: the means of a continuous node, and the likeliest values of any other."""
    store = posterior.answer.graph.store
    if not store.hidden(node.stored).any():
        return store.values(node.stored)
    marginal = posterior[node.name]
    if node.is_continuous:
        return marginal.flat_moments[0]
    if marginal.estimates.probs is None:
        return marginal.flat_moments[0].round()
    probs, values = marginal.table
    return np.asarray(values[probs.argmax(axis=1)], dtype=float)


class Contexts(NamedTuple):
    """One document with each context, and the context of every document."""

    examples: Numbers
    numbers: Numbers

    @staticmethod
    def of(mixture: Mixture, store: Store, documents: int, cells: int) -> Contexts:
        """Each context has this many `cells` for each variant."""

        def is_fact(term: Term) -> bool:
            return term.indices == {DOCUMENT} and not term.is_random

        points = Points(store.read, {DOCUMENT: np.arange(documents)}, (documents,))
        facts = [points.full(each) for each in subterms(mixture.word, lambda term: not is_fact(term)) if is_fact(each)]
        _, examples, numbers = np.unique(np.array([np.zeros(documents), *facts]), True, True, axis=1)
        size = (
            examples.size * cells * prod(len(each) for at, each in mixture.others.items() if at in mixture.word.indices)
        )
        if size > _MOST_CELLS:
            message = (
                f"the topics come in {examples.size:,} versions, with {size:,} numbers; the limit is {_MOST_CELLS:,}"
            )
            raise Intractable(message, help="use fewer periods or groups, or a smaller vocabulary")
        return Contexts(examples, numbers.ravel())


def tabulate(mixture: Mixture, contexts: Contexts, posterior: Posterior, corpus: Corpus, topics: int) -> Tables:
    graph, size = posterior.answer.graph, len(corpus.vocabulary)
    terms = [mixture.word] if mixture.prior is None else [mixture.word, mixture.prior]
    arrays = {array for term in terms for array in (*arrays_in(term), *graph.sources(term)) if not array.is_derived}
    batch = Batch(graph.store, 1, {a: typical(posterior, graph.program.variable_of[a])[:, None] for a in arrays})

    def chances_at(term: Term, indices: Mapping[Term, Numbers | int]) -> Numbers:
        """With the topics along the second of two axes."""
        given = {over: np.asarray(at) for over, at in indices.items()} | {TOPIC: np.arange(topics), DRAW: np.array(0)}
        # Sums are chunked by this shape, and a softmax's total is the same for every word.
        return np.nan_to_num(np.exp(Points(batch.read, given, (1, topics))(term)))

    def settings(is_variant: bool) -> list[dict[Term, int]]:
        own = {over: each for over, each in mixture.others.items() if (over in mixture.word.indices) == is_variant}
        return [dict(zip(own, values)) for values in product(*own.values())]

    variants = settings(True)
    chances = np.empty((contexts.examples.size, size, len(variants), topics))
    weights = np.zeros((len(corpus), len(variants), topics))
    for at, variant in enumerate(variants):
        for table, document in zip(chances, contexts.examples):
            table[:, at] = chances_at(mixture.word, {**variant, DOCUMENT: document, WORD: np.arange(size)[:, None]})
        for rest in settings(False) if mixture.prior is not None else ():
            weights[:, at] += chances_at(terms[1], {**variant, **rest, DOCUMENT: np.arange(len(corpus))[:, None]})
    sums = chances.sum(axis=1)
    chances /= np.maximum(sums, 1e-300)[:, None]
    if mixture.assignment is None:
        # Topics that are summed by hand need not each sum to 1.
        weights *= sums[contexts.numbers]
    if mixture.prior is None:
        return _from_assignments(Tables(chances, contexts.numbers, weights, weights), mixture, posterior, corpus)
    weights = _normalised(weights.reshape(len(corpus), -1)).reshape(weights.shape)
    tables = Tables(chances, contexts.numbers, weights, weights.sum(axis=1))
    if not mixture.is_indirect:
        return tables
    # An author's shares are not those of each of their documents, whose own words say more.
    totals = np.zeros((len(corpus), topics))
    for rows, joint in tables.joint(corpus, 0, corpus.codes.size):
        _add_rows(totals, rows, _normalised(joint))
    return tables._replace(shares=np.where(corpus.lengths[:, None] > 0, _normalised(totals), tables.shares))


def _add_rows(totals: Numbers, rows: Numbers, values: Numbers) -> None:
    """`rows` ascend."""
    starts = np.flatnonzero(np.diff(rows, prepend=-1))
    totals[rows[starts]] += np.add.reduceat(values, starts) if starts.size else 0


def _from_assignments(tables: Tables, mixture: Mixture, posterior: Posterior, corpus: Corpus) -> Tables:
    """Where a document has one topic, or its tokens' topics are tied to each other."""
    assert mixture.assignment is not None
    node, rows = mixture.assignment, np.arange(len(corpus)).repeat(corpus.lengths)
    probs = posterior[node.name].table[0]
    topics, certainties = probs.argmax(axis=1), probs.max(axis=1)
    if mixture.is_for_documents:
        shares, topics, certainties = probs, topics[rows], certainties[rows]
    else:
        shares = np.zeros((len(corpus), probs.shape[1]))
        _add_rows(shares, rows, probs)
        shares[corpus.lengths == 0] = shares.sum(axis=0)
        shares = _normalised(shares)
    return tables._replace(weights=shares[:, None], shares=shares, topics=topics, certainties=certainties)
