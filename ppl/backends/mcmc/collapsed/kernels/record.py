"""What the kernels know of one chain's tokens: a record of sizes and addresses, whose own address is in the state.

A token has a **topic**, which is drawn from a row of the document table and picks a row of the word table. A **run**
of tokens shares its document, and its **group** of rows in the word table. A topic's weight is

    (count in the document + prior) * (count of the word + prior) / (total of the topic + total prior)

and a table that is not integrated out has its probabilities in the place of its prior, and counts that weigh nothing.
The kernels' own tables have a row of WIDTH cells for each document, word of each group, or group.
"""

from __future__ import annotations

import math

import numpy as np

from ppl.backends.mcmc.kernels.frame import EXTRA, RNG, STATE, generated
from ppl.native.pointers import (
    Doubles,
    Int32s,
    Ints,
    Shorts,
    Words,
    doubles_at,
    helper,
    int32s_at,
    ints_at,
    shifted,
    shorts_at,
    words_at,
)
from ppl.native.random import bits, uniform

LANES = 16
# Tokens are read this far ahead, and twice as far, so the array of words is that much longer.
AHEAD = 6

TOPICS, WIDTH, TOKENS, DOCUMENTS, VOCABULARY, GROUPS, RUNS = range(7)
# Of each token, in the order of the runs. A word is numbered through all groups.
WORD_OF, TOPIC_OF = range(7, 9)
RUN_STARTS, RUN_DOCUMENTS, RUN_GROUPS = range(9, 12)
# In the state, topic k of a group is row FIRST_ROWS[group] + k * ROW_STEP of the word table.
FIRST_ROWS, ROW_STEP = range(12, 14)
# Row k of ONE_HOT is 1 at k, and of FROM_HERE at k and after. The row after the last is all zeros.
ONE_HOT, FROM_HERE, SPARE = range(14, 17)
# The sparse form of the word table: for each word, a list of its topics and their counts.
LIST_STARTS, LIST_LENGTHS, LIST_TOPICS = range(17, 20)
# Tokens in their first order, in texts that each have some candidate documents, which are the runs.
TEXTS, TEXT_STARTS, TEXT_RUNS, RUN_WEIGHTS, RUN_VALUES, FIRST_WORDS, PLACE_OF, CHOICE_OF, HELD = range(20, 29)
# The tokens' addresses within their node, or 0 if they are all of it; and where the nodes are in the state, or -1.
SITES, TOPIC_NODE, CHOICE_NODE = range(29, 32)

# Then come the fields of each table. The first four are its own arrays, and the next four offsets in the state.
COUNTS, PRIOR, TOTALS, MASS, STATE_COUNTS, STATE_PRIOR, STATE_TOTALS, STATE_MASS = range(8)
# From one row of its own prior to the next, and in the state from row to row and from column to column.
PRIOR_STEP, STATE_ROW_STEP, STATE_COLUMN_STEP, IS_COLLAPSED = range(8, 12)
DOCUMENT_TABLE, WORD_TABLE, FIELDS = 32, 44, 56


@helper
def record_of(spec: Ints, chain: Ints) -> Ints:
    return ints_at(ints_at(chain[STATE])[spec[EXTRA]])


@helper
def tokens_in(record: Ints) -> tuple[Int32s, Shorts, Ints]:
    """Each one's word and topic, and where each run starts."""
    return int32s_at(record[WORD_OF]), shorts_at(record[TOPIC_OF]), ints_at(record[RUN_STARTS])


@helper
def widened(number: int) -> int:
    """Numba would keep a narrow integer narrow."""
    return int(np.int64(number))


@helper
def rough_uniform(rng: Words) -> np.float32:
    """Between 0 and 1, to the precision of a float."""
    return np.float32(np.int32(bits(rng) >> np.uint64(40)) | 1) * np.float32(2.0**-24)


@helper
def counts_in_state(record: Ints, chain: Ints, document: int) -> Doubles:
    return shifted(doubles_at(chain[STATE]), record[DOCUMENT_TABLE + STATE_COUNTS] + document * record[TOPICS])


@helper
def judged(outcome: int, chain: Ints, counts: Doubles, document: int, old: int, new: int, height: Doubles) -> int:
    """A Metropolis test of a new topic against the log density of what depends on the document's `counts`.

    `height` holds that density as it stands.
    """
    counts[old] -= 1
    counts[new] += 1
    found = generated(outcome, chain, document)
    if found >= height[0] or uniform(words_at(chain[RNG])) < math.exp(found - height[0]):
        height[0] = found
        return new
    counts[old] += 1
    counts[new] -= 1
    return old
