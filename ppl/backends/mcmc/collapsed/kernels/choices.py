"""Tokens that each also choose their document among a few, as a word does its author."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from ppl.backends.mcmc.collapsed.kernels import record as r
from ppl.backends.mcmc.collapsed.kernels.record import record_of, rough_uniform
from ppl.backends.mcmc.kernels.frame import RNG, SCRATCH, STATE
from ppl.native.kernel import Kernel
from ppl.native.pointers import Ints, doubles_at, floats_at, int32s_at, ints_at, shifted, shorts_at, words_at


@cache
def choice_sweep(real: Any) -> Kernel[Any]:
    """Draws each choice given its topic, and then sorts each text by choice, so that a candidate has one run.

    Choices are drawn in the first order, since an order that depends on them would bias them.
    """
    reals_at = floats_at if real is np.float32 else doubles_at

    def sweep_choices(spec: Ints, chain: Ints, first: int, last: int) -> float:
        record, rng, state = record_of(spec, chain), words_at(chain[RNG]), doubles_at(chain[STATE])
        table, width, sums = shifted(record, r.DOCUMENT_TABLE), record[r.WIDTH], reals_at(chain[SCRATCH])
        counts, prior, step = reals_at(table[r.COUNTS]), reals_at(table[r.PRIOR]), table[r.PRIOR_STEP]
        sizes, masses = shifted(state, table[r.STATE_TOTALS]), shifted(state, table[r.STATE_MASS])
        word_of, topic_of, held = int32s_at(record[r.WORD_OF]), shorts_at(record[r.TOPIC_OF]), shorts_at(record[r.HELD])
        place_of, choice_of = int32s_at(record[r.PLACE_OF]), shorts_at(record[r.CHOICE_OF])
        text_starts, text_runs = ints_at(record[r.TEXT_STARTS]), ints_at(record[r.TEXT_RUNS])
        first_words = int32s_at(record[r.FIRST_WORDS])
        for text in range(record[r.TEXTS] if first < last else 0):
            run, start, stop = text_runs[text], text_starts[text], text_starts[text + 1]
            options = text_runs[text + 1] - run
            if options == 1:
                continue
            rows, starts = shifted(ints_at(record[r.RUN_DOCUMENTS]), run), shifted(ints_at(record[r.RUN_STARTS]), run)
            weights, own_sizes, own_masses = (
                shifted(reals_at(record[r.RUN_WEIGHTS]), run),
                shifted(sums, options),
                shifted(sums, 2 * options),
            )
            for option in range(options):
                own_sizes[option], own_masses[option] = sizes[rows[option]], masses[rows[option] if step else 0]
                # Until the sort, the length of its run less the size of its document.
                starts[option] = starts[option + 1] - starts[option] - np.int64(own_sizes[option])
            waiting, waiting_topic = options, 0
            for token in range(start, stop):
                topic, old = topic_of[place_of[token]], choice_of[token]
                running, new = real(0), 0
                counts[rows[old] * width + topic] -= real(1)
                # The last token's choice reaches the tables only after these reads, which so need not wait for it.
                for option in range(options):
                    came, row = real(option == waiting), rows[option]
                    own_sizes[option] = size = own_sizes[option] - real(option == old) + came
                    share = (
                        counts[row * width + topic] + prior[row * step + topic] + came * real(topic == waiting_topic)
                    )
                    running += weights[option] * share / (size + own_masses[option])
                    sums[option] = running
                level = rough_uniform(rng) * running
                for option in range(options - 1):
                    new += sums[option] <= level
                if token > start:
                    counts[rows[waiting] * width + waiting_topic] += real(1)
                choice_of[token], held[token - start], waiting, waiting_topic = new, topic, new, topic
            counts[rows[waiting] * width + waiting_topic] += real(1)
            own_sizes[waiting] += real(1)
            end = start
            for option in range(options):
                sizes[rows[option]] = own_sizes[option]
                end += starts[option] + np.int64(own_sizes[option])
                starts[option] = end
            for token in range(stop - 1, start - 1, -1):
                place = starts[choice_of[token]] = starts[choice_of[token]] - 1
                place_of[token], word_of[place], topic_of[place] = place, first_words[token], held[token - start]
        return 0.0

    return Kernel(sweep_choices, real.__name__, keeps_order=True)
