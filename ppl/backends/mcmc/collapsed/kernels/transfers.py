"""Between the state, where generated code reads and changes counts, and the sweeps' own tables."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ppl.backends.mcmc.collapsed.kernels import record as r
from ppl.backends.mcmc.collapsed.kernels.record import record_of, tokens_in
from ppl.backends.mcmc.kernels.frame import MEMORY, OWN, PREPARE, SECOND_EXTRA, STATE, generated
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, doubles_at, floats_at, helper, int32s_at, ints_at, shifted, shorts_at

# What a transfer does: a sum of these. To COUNT is to add the tokens to the tables in the state.
COUNT, LOAD_PRIORS, LOAD_COUNTS, SAVE_DOCUMENTS, SAVE_WORDS, SAVE_LABELS = 1, 2, 4, 8, 16, 32
NOTED_AT_ONCE = 1000


@Kernel
def run_code(spec: Ints, chain: Ints, first: int, last: int) -> float:
    """Calls PREPARE. With SECOND_EXTRA, adds its value to a list in the step's memory, which starts with its length."""
    if first < last:
        value, noted = generated(spec[PREPARE], chain, 0), shifted(doubles_at(chain[MEMORY]), spec[OWN])
        if spec[SECOND_EXTRA] and noted[0] < NOTED_AT_ONCE:
            noted[0] += 1
            noted[int(noted[0])] = value
    return 0.0


@helper
def _count(record: Ints, state: Doubles) -> None:
    left, right, size = shifted(record, r.DOCUMENT_TABLE), shifted(record, r.WORD_TABLE), record[r.VOCABULARY]
    word_of, topic_of, starts = tokens_in(record)
    for run in range(record[r.RUNS]):
        document, group = ints_at(record[r.RUN_DOCUMENTS])[run], ints_at(record[r.RUN_GROUPS])[run]
        state[left[r.STATE_TOTALS] + document] += starts[run + 1] - starts[run]
        for token in range(starts[run], starts[run + 1]):
            row = ints_at(record[r.FIRST_ROWS])[group] + topic_of[token] * record[r.ROW_STEP]
            state[left[r.STATE_COUNTS] + document * record[r.TOPICS] + topic_of[token]] += 1
            state[right[r.STATE_COUNTS] + (row - group) * size + word_of[token]] += 1
            state[right[r.STATE_TOTALS] + row] += 1


@helper
def _prior_at(table: Ints, state: Doubles, row: int, column: int) -> float:
    return float(state[table[r.STATE_PRIOR] + row * table[r.STATE_ROW_STEP] + column * table[r.STATE_COLUMN_STEP]])


@helper
def _load_priors(record: Ints, state: Doubles, alphas: Any, etas: Any, masses: Any, least: float) -> None:
    """A positive number is raised to the `least` whose square cannot underflow."""
    left, right = shifted(record, r.DOCUMENT_TABLE), shifted(record, r.WORD_TABLE)
    topics, width, size, step = record[r.TOPICS], record[r.WIDTH], record[r.VOCABULARY], record[r.ROW_STEP]
    for document in range(record[r.DOCUMENTS] if left[r.PRIOR_STEP] else 1):
        for topic in range(topics):
            value = _prior_at(left, state, document, topic)
            alphas[document * width + topic] = max(value, least) if value > 0 else 0.0
    for group in range(record[r.GROUPS]):
        first = ints_at(record[r.FIRST_ROWS])[group]
        for topic in range(topics if right[r.IS_COLLAPSED] else 0):
            mass = state[right[r.STATE_MASS] + (first + topic * step if right[r.STATE_ROW_STEP] else 0)]
            masses[group * width + topic] = max(mass, least)
        for word in range(size if right[r.PRIOR_STEP] else 1 - min(group, 1)):
            # Only ratios matter among a word's probabilities.
            scale = float(right[r.IS_COLLAPSED])
            for topic in range(0 if right[r.IS_COLLAPSED] else topics):
                scale = max(scale, _prior_at(right, state, first + topic * step, word))
            for topic in range(topics):
                value = _prior_at(right, state, first + topic * step, word)
                etas[(group * size + word) * width + topic] = max(value / scale, least) if value > 0 else 0.0


@helper
def _copy(own: Any, shared: Doubles, count: int, step: int, saves: bool) -> None:
    for at in range(count):
        if saves:
            shared[at * step] = own[at]
        else:
            own[at] = shared[at * step]


@helper
def _copy_documents(record: Ints, state: Doubles, counts: Any, saves: bool) -> None:
    topics, shared = record[r.TOPICS], shifted(state, record[r.DOCUMENT_TABLE + r.STATE_COUNTS])
    for row in range(record[r.DOCUMENTS]):
        _copy(shifted(counts, row * record[r.WIDTH]), shifted(shared, row * topics), topics, 1, saves)


@helper
def _copy_words(record: Ints, state: Doubles, counts: Any, totals: Any, saves: bool) -> None:
    table, topics, width = shifted(record, r.WORD_TABLE), record[r.TOPICS], record[r.WIDTH]
    size, step = record[r.VOCABULARY], record[r.ROW_STEP]
    for group in range(record[r.GROUPS]):
        first = ints_at(record[r.FIRST_ROWS])[group]
        _copy(shifted(totals, group * width), shifted(state, table[r.STATE_TOTALS] + first), topics, step, saves)
        shared = shifted(state, table[r.STATE_COUNTS] + first * size)
        if record[r.LIST_STARTS]:
            _copy_lists(record, shared, counts, saves)
            continue
        for word in range(size):
            _copy(shifted(counts, (group * size + word) * width), shifted(shared, word), topics, step * size, saves)


@helper
def _copy_lists(record: Ints, shared: Doubles, counts: Any, saves: bool) -> None:
    """They are loaded only once, while they are empty."""
    places, lengths, topics = (
        ints_at(record[r.LIST_STARTS]),
        int32s_at(record[r.LIST_LENGTHS]),
        shorts_at(record[r.LIST_TOPICS]),
    )
    size, step = record[r.VOCABULARY], record[r.ROW_STEP] * record[r.VOCABULARY]
    for topic in range(record[r.TOPICS]):
        row = shifted(shared, topic * step)
        for word in range(size if saves else 0):
            row[word] = 0.0
        for word in range(0 if saves else size):
            if row[word]:
                topics[places[word] + lengths[word]], counts[places[word] + lengths[word]] = topic, row[word]
                lengths[word] += 1
    for word in range(size if saves else 0):
        for at in range(places[word], places[word] + lengths[word]):
            shared[topics[at] * step + word] = counts[at]


@helper
def _save_labels(record: Ints, state: Doubles) -> None:
    topic_of, sites = shorts_at(record[r.TOPIC_OF]), ints_at(record[r.SITES])
    for token in range(record[r.TOKENS] if record[r.TOPIC_NODE] >= 0 else 0):
        place = int32s_at(record[r.PLACE_OF])[token] if record[r.TEXTS] else token
        state[record[r.TOPIC_NODE] + (sites[token] if record[r.SITES] else token)] = topic_of[place]
    starts = ints_at(record[r.TEXT_STARTS])
    for text in range(record[r.TEXTS] if record[r.CHOICE_NODE] >= 0 else 0):
        values = shifted(ints_at(record[r.RUN_VALUES]), ints_at(record[r.TEXT_RUNS])[text])
        for token in range(starts[text], starts[text + 1]):
            value = values[shorts_at(record[r.CHOICE_OF])[token]]
            state[record[r.CHOICE_NODE] + (sites[token] if record[r.SITES] else token)] = value


@cache
def transfer(real: Any) -> Kernel[Any]:
    """It does what SECOND_EXTRA says."""
    reals_at, least = (floats_at, 1e-15) if real is np.float32 else (doubles_at, 1e-140)

    def transfer_tables(spec: Ints, chain: Ints, first: int, last: int) -> float:
        record, state, tasks = record_of(spec, chain), doubles_at(chain[STATE]), spec[SECOND_EXTRA] * (last - first)
        left, right = shifted(record, r.DOCUMENT_TABLE), shifted(record, r.WORD_TABLE)
        if tasks & COUNT:
            _count(record, state)
        if tasks & LOAD_PRIORS:
            _load_priors(
                record, state, reals_at(left[r.PRIOR]), reals_at(right[r.PRIOR]), reals_at(right[r.MASS]), least
            )
        if tasks & (LOAD_COUNTS | SAVE_DOCUMENTS):
            _copy_documents(record, state, reals_at(left[r.COUNTS]), tasks & SAVE_DOCUMENTS > 0)
        if tasks & (LOAD_COUNTS | SAVE_WORDS):
            _copy_words(record, state, reals_at(right[r.COUNTS]), reals_at(right[r.TOTALS]), tasks & SAVE_WORDS > 0)
        if tasks & SAVE_LABELS:
            _save_labels(record, state)
        return 0.0

    return Kernel(transfer_tables, real.__name__)
