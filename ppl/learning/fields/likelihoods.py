"""Choosing what a field's parameters maximise."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ppl.errors import Intractable
from ppl.ir.operations import Numbers
from ppl.learning.fields.blocks import Blockwise
from ppl.learning.fields.field import Field
from ppl.learning.fields.pseudo import Sitewise
from ppl.learning.protocol import Job
from ppl.learning.tables.tally import Tally

METHODS = ("auto", "exact", "junction-tree", "pseudo-likelihood")
# `auto` is exact if the total's tree has at most this many cells, or this many for each cell of the tables.
_FEW_CELLS, _FEW_PER_CELL = 1 << 24, 32
# Blocks get sparser until the gaps no longer join their sites into groups that are too large.
_SPACINGS = (1, 4, 16)

# From the logs of the tables' cells: the objective, and its slope along each.
Likelihood = Callable[[Numbers], tuple[float, Numbers]]


def likelihood_of(field: Field, given: Tally, job: Job) -> tuple[Likelihood, bool, str]:
    """Also whether it is exact, and a sentence that says what it is. `given` is the tally of the data."""
    reason, most = "as asked", max(_FEW_CELLS, _FEW_PER_CELL * field.logs.size) if job.call.method == "auto" else np.inf
    if job.call.method != "pseudo-likelihood":
        try:
            return (
                _exact(field, given, most),
                True,
                "The likelihood is exact: it is divided by the total over all nodes.",
            )
        except Intractable as refusal:
            reason = f"since the total over all nodes is too costly ({refusal.message})"
            if job.call.method != "auto":
                raise Intractable(f"the total over all nodes is out of reach: {refusal.message}") from None
    if (pseudo := _pseudo(field, given, job.weights)) is not None:
        return pseudo, False, f"This maximises the pseudo-likelihood, of each site given the others, {reason}."
    if job.call.method == "auto":
        with suppress(Intractable):
            return likelihood_of(field, given, replace(job, call=replace(job.call, method="exact")))
    message = "the pseudo-likelihood needs most of the sites observed, and no evidence but their values"
    raise Intractable(message if reason == "as asked" else f"the total over all nodes is out of reach, and {message}")


def _exact(field: Field, given: Tally, most_cells: float) -> Likelihood:
    whole, weight = field.whole(most_cells), given.mean_weight * given.rows

    def at(logs: Numbers) -> tuple[float, Numbers]:
        (log_given, counts), (log_total, chances) = given.expected(logs), whole(logs)
        return log_given - weight * log_total, counts - weight * chances

    return at


def _pseudo(field: Field, given: Tally, weights: Numbers | None) -> Likelihood | None:
    if not field.is_own.all() or (field.observed.columns >= field.elements).any():
        return None
    if given.is_complete:
        return Sitewise(field.structure, field.observed, weights)
    for spacing in _SPACINGS:
        with suppress(Intractable):
            blockwise = Blockwise(field.structure, field.observed, weights, field.budget, given, spacing)
            blockwise(np.nan_to_num(field.logs, neginf=-np.inf))
            return blockwise
    return None
