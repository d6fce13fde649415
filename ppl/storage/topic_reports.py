"""What each view of topics holds as text, as JSON and as CSV."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ppl.data.cells import as_label, is_gap
from ppl.data.columns import objects
from ppl.data.entries import is_nested
from ppl.errors import visible
from ppl.ir.evaluate import row_numbers
from ppl.ir.operations import Numbers
from ppl.results.tables import show_table
from ppl.storage.rendering import Columns, Row, records
from ppl.topics import Corpus, Score, Topics, Trends
from ppl.topics.result import Neighbour

_LARGEST, _WORDS = 3, 8


def _about(topics: Topics) -> Row:
    return {"converged": topics.converged, "notes": topics.notes}


def _plain(cell: Any) -> Any:
    return "; ".join(map(str, cell)) if is_nested(cell) else None if is_gap(cell) else as_label(cell, False)


def _documents(corpus: Corpus, numbers: Sequence[int], own: Columns) -> Columns:
    """Their numbers, their columns and then `own`. A column whose name is taken goes by another."""
    columns = {
        f"{name} (column)" if name == "document" or name in own else name: [_plain(cells[at]) for at in numbers]
        for name, cells in corpus.columns.items()
    }
    return {"document": numbers, **columns, **own}


def _by_topic(labels: Sequence[Any], shares: Numbers) -> Columns:
    return {f"topic {label}": each for label, each in zip(labels, shares.T)}


def _cut(lines: list[str], count: int, topics: Topics) -> str:
    return "\n".join([*lines, *[f"... and {count:,} more"] * (count > 0), "", *topics.notes])


class Words(NamedTuple):
    topics: Topics
    top: int = 10
    score: Score | None = None

    def text(self, most_rows: int | None) -> str:
        return self.topics.show(self.top) + f"\n{self.score}" * bool(self.score)

    def facts(self) -> Any:
        topics, (order, chances) = self.topics, self.topics.ranked(self.top, {})
        listed = [
            {"topic": label, "share": size}
            | ({} if topics.stability is None else {"stability": topics.stability[at]})
            | {"words": [topics.corpus.vocabulary[code] for code in order[at].tolist()], "probabilities": chances[at]}
            for at, (label, size) in enumerate(zip(topics.labels, topics.sizes))
        ]
        return {**_about(topics), "topics": listed, **({"score": self.score._asdict()} if self.score else {})}

    def blocks(self) -> Iterable[Columns]:
        if self.score:
            yield {name: [value] for name, value in self.score._asdict().items()}
            return
        for topic in self.facts()["topics"]:
            own = {"word": topic.pop("words"), "probability": topic.pop("probabilities")}
            yield {name: [value] * len(own["word"]) for name, value in topic.items()} | own


class Shares(NamedTuple):
    topics: Topics

    def text(self, most_rows: int | None) -> str:
        topics, rows = self.topics, []
        for at, shares in enumerate(topics.shares[:most_rows]):
            largest = np.argsort(-shares, kind="stable")[:_LARGEST]
            listed = ", ".join(f"{topics.labels[topic]}: {shares[topic]:.2f}" for topic in largest)
            rows.append([str(at), f"{topics.corpus.lengths[at]:,}", listed])
        table = show_table(["document", "tokens", "largest shares"], rows, left=3)
        return _cut([table], len(topics.corpus) - len(rows), topics)

    def facts(self) -> Any:
        topics = self.topics
        unknown = {} if topics.unknown is None else {"unknown": topics.unknown}
        return {**_about(topics), "topics": topics.labels, "shares": topics.shares, **unknown}

    def blocks(self) -> Iterable[Columns]:
        topics = self.topics
        return [_documents(topics.corpus, range(len(topics.corpus)), _by_topic(topics.labels, topics.shares))]


class Tokens(NamedTuple):
    topics: Topics

    def text(self, most_rows: int | None) -> str:
        count = len(self.topics.corpus)
        lines = [
            " ".join([f"{at}:", *(f"{word}/{topic}" for word, topic, _ in self.topics.tokens(at))])
            for at in range(count)[:most_rows]
        ]
        return _cut(list(map(visible, lines)), count - len(lines), self.topics)

    def facts(self) -> Any:
        return {**_about(self.topics), "tokens": list(map(self.topics.tokens, range(len(self.topics.corpus))))}

    def blocks(self) -> Iterable[Columns]:
        topics, corpus = self.topics, self.topics.corpus
        places, chances = topics.tables.assignments(corpus, 0, corpus.codes.size)
        words, labels = objects(corpus.vocabulary)[corpus.codes], objects(topics.labels)[places]
        return [{"document": row_numbers(corpus.starts), "word": words, "topic": labels, "probability": chances}]


class Similar(NamedTuple):
    topics: Topics
    neighbours: list[Neighbour]

    def text(self, most_rows: int | None) -> str:
        corpus = self.topics.corpus
        rows = [
            [str(at), f"{similarity:.3f}", " ".join(str(word) for word, _ in Counter(corpus[at]).most_common(_WORDS))]
            for at, similarity in self.neighbours
        ]
        return show_table(["document", "similarity", "commonest words"], rows, left=3)

    def facts(self) -> Any:
        return {"similar": records(self._columns())}

    def blocks(self) -> Iterable[Columns]:
        return [self._columns()]

    def _columns(self) -> Columns:
        similarities = {"similarity": [each.similarity for each in self.neighbours]}
        return _documents(self.topics.corpus, [each.document for each in self.neighbours], similarities)


class Periods(NamedTuple):
    trends: Trends

    def text(self, most_rows: int | None) -> str:
        return repr(self.trends)

    def facts(self) -> Any:
        trends = self.trends
        return {"periods": trends.periods, "tokens": trends.tokens, "topics": trends.labels, "shares": trends.shares}

    def blocks(self) -> Iterable[Columns]:
        trends = self.trends
        return [{"period": trends.periods, "tokens": trends.tokens, **_by_topic(trends.labels, trends.shares)}]
