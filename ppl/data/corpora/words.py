"""Raw text as numbered words."""

from __future__ import annotations

import re
import unicodedata
from array import array
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from ppl.ir.evaluate import ranges
from ppl.ir.operations import Numbers

# Articles, pronouns, auxiliaries, prepositions, conjunctions and the commonest adverbs.
_ENGLISH = """
    a an the this that these those each every either neither some any no none all both few many much more most less
    several such other others another same own one
    i me my mine myself we us our ours ourselves you your yours yourself yourselves he him his himself she her hers
    herself it its itself they them their theirs themselves who whom whose which what whatever whoever whichever
    anyone anything everyone everything someone something nothing
    be am is are was were been being have has had having do does did doing done
    can cannot could may might must shall should will would ought
    i'm i've i'll i'd we're we've we'll we'd you're you've you'll you'd he'll he'd she'll she'd they're they've they'll
    they'd it'll isn't aren't wasn't weren't haven't hasn't hadn't don't doesn't didn't can't couldn't won't wouldn't
    shouldn't mustn't let
    about above across after against along among around as at before behind below beside besides between beyond by down
    during except for from in into of off on onto out over per since through throughout till to toward towards under
    until up upon via with within without
    and but or nor so yet if then else than because although though unless whereas whether while when whenever where
    wherever why how
    not only also too very just even still again already always never ever often once now here there thus hence however
    therefore moreover rather quite almost perhaps indeed
"""
ENGLISH = frozenset(_ENGLISH.split())


class Numbered(NamedTuple):
    """Document `d` is `codes[starts[d]:starts[d + 1]]`, which are positions in `labels`."""

    codes: Numbers
    starts: Numbers
    labels: Sequence[Any]


def numbered(documents: Iterable[Iterable[Hashable]]) -> Numbered:
    """Labels are in order of first appearance."""
    numbers, codes, starts = defaultdict[Hashable, int](count().__next__), array("i"), [0]
    for document in documents:
        codes.extend(map(numbers.__getitem__, document))
        starts.append(len(codes))
    return Numbered(np.asarray(codes, dtype=np.int32), np.array(starts), list(numbers))


class Tokeniser(NamedTuple):
    """A word starts with a letter, and runs on over letters, digits, accents and inner apostrophes."""

    stop_words: frozenset[str] = frozenset()
    lower: bool = True
    min_length: int = 1

    def normal(self, text: str) -> str:
        text = unicodedata.normalize("NFKC", text).replace("\u2019", "'").replace("\xad", "")
        return text.lower() if self.lower else text

    def split(self, texts: Iterable[str]) -> Numbered:
        # Splitting at spaces is several times quicker than a pattern, which then sees each distinct piece only once.
        pieces = numbered(map(str.split, texts))
        parts = numbered(self._words_of(pieces.labels))
        sizes = np.diff(parts.starts).astype(np.int32)[pieces.codes]
        starts = np.append(0, sizes.cumsum())[pieces.starts]
        kept, sizes = pieces.codes[sizes > 0], sizes[sizes > 0]
        return Numbered(parts.codes[ranges(parts.starts[kept], sizes)], starts, parts.labels)

    def _words_of(self, pieces: Sequence[str]) -> Iterator[list[str]]:
        text = self.normal("\n".join(pieces))
        # Many scripts write vowels as marks, which `\w` leaves out.
        marks = "".join(char for char in set(text) if unicodedata.category(char).startswith("M"))
        run = rf"[^\W_][\w{marks}]*"
        find = re.compile(rf"{run}(?:'{run})*").findall
        for piece in text.replace("_", " ").split("\n"):
            words = (word.removesuffix("'s") for word in find(piece) if word[0].isalpha())
            yield [word for word in words if len(word) >= self.min_length and word.lower() not in self.stop_words]
