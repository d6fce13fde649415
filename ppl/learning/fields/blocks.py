"""Pseudo-likelihood where sites are missing: the chance of a block of sites given the others that are observed.

No two sites of a block share a table, so with no gaps this is the plain pseudo-likelihood. The gaps are summed out.
"""

from __future__ import annotations

import numpy as np

from ppl.ir.operations import Numbers
from ppl.learning.tables.layout import Observed
from ppl.learning.tables.tally import Budget, Tally
from ppl.networks.structure import UNKNOWN, Structure


def colours(structure: Structure, sites: Numbers, spacing: int) -> Numbers:
    """A number for each of `sites`, such that neighbours differ. Each colour is dealt out among `spacing` of them."""
    order, scopes = structure.members.argsort(kind="stable"), np.split(structure.members, structure.starts[1:-1])
    cuts = structure.members[order].searchsorted(np.arange(structure.sizes.size + 1)).tolist()
    tables, members, found = structure.table_of_member[order].tolist(), [s.tolist() for s in scopes], dict[int, int]()
    for site in sites.tolist():
        taken = {found.get(other) for table in tables[cuts[site] : cuts[site + 1]] for other in members[table]}
        found[site] = next(colour for colour in range(len(taken) + 1) if colour not in taken)
    return np.array([*found.values()], dtype=np.int64) * spacing + np.random.default_rng(0).integers(
        spacing, size=sites.size
    )


class Blockwise:
    def __init__(
        self,
        structure: Structure,
        observed: Observed,
        weights: Numbers | None,
        budget: Budget,
        given: Tally,
        spacing: int,
    ) -> None:
        """`given` is the tally of the rows as they are."""
        evidence, columns, positions = observed
        sites = np.flatnonzero(~given.is_hidden & (structure.sizes > 1))
        self._given, self._blanked, colour_of = given, [], colours(structure, sites, spacing)
        for colour in np.unique(colour_of):
            is_blank = np.isin(np.arange(evidence.size), sites[colour_of == colour])
            rows = np.where(is_blank[columns, None], UNKNOWN, positions)
            self._blanked.append(
                Tally(structure, Observed(np.where(is_blank, UNKNOWN, evidence), columns, rows), weights, budget)
            )

    def __call__(self, logs: Numbers) -> tuple[float, Numbers]:
        """The log pseudo-likelihood, and its slope along each of `logs`."""
        log_given, counts = self._given.expected(logs)
        total, slopes = 0.0, np.zeros(logs.size)
        for tally in self._blanked:
            log_blanked, expected = tally.expected(logs)
            total, slopes = total + log_given - log_blanked, slopes + counts - expected
        return total, slopes
