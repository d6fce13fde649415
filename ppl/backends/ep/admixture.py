"""The proportions of an admixture whose components are known. The variational analysis finds its tables."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial

import numpy as np

from ppl.backends.approximate import ApproximateAnswer, without_predictions
from ppl.backends.ep.kernels import documents as k
from ppl.backends.ep.settings import Settings, note_on
from ppl.backends.protocol import Plan, Refusal, Request
from ppl.backends.variational.answer import MeanField
from ppl.backends.variational.climbing import Climber
from ppl.backends.variational.climbing import Settings as Limits
from ppl.backends.variational.families import Simplexes
from ppl.backends.variational.field import Field
from ppl.backends.variational.finite import draw_positions
from ppl.backends.variational.frames import distinct
from ppl.backends.variational.sweeps import slopes_for
from ppl.backends.variational.tokens import Table, Tokens
from ppl.compiler.program import Variable
from ppl.errors import ImpossibleEvidence, counted, listing
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.ir.terms import const, rewrite, subterms
from ppl.networks.structure import starts_of
from ppl.results.marginal import Estimates
from ppl.results.verdict import Fault
from ppl.threads import in_threads

_CHUNK_CELLS, _CELL_COST = 1 << 17, 100


def plan_admixture(graph: FactorGraph, settings: Settings, request: Request) -> Plan | Refusal:
    field = Field(without_predictions(graph))
    field.keep(target.value.term for target in request.targets or ())
    match field.blocks:
        case [Simplexes() as simplexes, Tokens() as tokens] if len(tokens.nodes) <= 1 and not field.walls:
            node = simplexes.node
        case [Simplexes()] if not field.walls:
            # With no labels there is nothing to approximate.
            run = partial(Climber(field, Limits()).run, request.seed)
            return Plan(lambda: MeanField(field, run(), request.seed), field.graph.tabulation_cost)
        case _:
            return Refusal(f"of {listing(field.latents)}, only one set of proportions and their labels may be unknown")
    tables = [table for table in tokens.tables if node.stored in table.term.arrays]
    groups = _groups(field, tokens, tables[0], node) if len(tables) == 1 else None
    if groups is None:
        return Refusal(f"the labels are not simply drawn with the proportions {node}", node.span)
    step = f"approximate: a Dirichlet for each row of {node}, from {counted(groups.size, 'distinct token')}"
    return Plan(
        lambda: Admixture(field, simplexes, tokens, groups, settings, request),
        _CELL_COST * groups.size * tokens.width,
        lambda: [step],
    )


def _groups(field: Field, tokens: Tokens, table: Table, node: Variable) -> Numbers | None:
    """For each distinct token, which unknown row of `node` it is drawn with."""
    loads = [part for part in subterms(table.term) if part.op == "load" and part.value is node.stored]
    store, width, rows = field.graph.store, tokens.width, tokens.token_rows()[tokens.tables.index(table)]
    if len(loads) > 1 or (rows < 0).any() or (np.diff(store.row_starts(node.axes)) != width).any():
        return None
    lanes, unknown = table.points.inside(tokens.lane, np.arange(width)), field.graph.unknown(node.stored)[::width]
    groups, columns = np.divmod(lanes.full(loads[0].args[0]), width)
    # The term must be the log of the proportion, plus something that does not depend on it.
    terms = [lanes(rewrite(table.term, {loads[0]: const(x)}.get)) for x in np.exp([-1.0, 0.0])]
    with np.errstate(invalid="ignore"):
        is_log = np.all((np.abs(terms[1] - terms[0] - 1) < 1e-9) | np.isneginf(terms[1]))
    if not (is_log and (np.arange(width) == columns.T).all() and (groups == groups[0]).all()):
        return None
    # Tokens whose proportions are observed go in a group of their own, after the rest.
    return np.asarray(np.where(unknown, unknown.cumsum() - 1, unknown.sum())[groups[0]][rows])


class Admixture(ApproximateAnswer):
    def __init__(
        self, field: Field, simplexes: Simplexes, tokens: Tokens, groups: Numbers, settings: Settings, request: Request
    ) -> None:
        super().__init__(field.graph, request.seed)
        self._state, self._simplexes, self._tokens = field.state, simplexes, tokens
        self._settings, self._threads = settings, request.threads
        state, width, unknown = field.state, tokens.width, field.graph.unknown(simplexes.node.stored)
        for block in field.blocks:
            block.start(state, np.random.default_rng(0))
        # With the logs of the unknown proportions at zero, what is left of each term is what does not depend on them.
        state.values[simplexes.moments[0]][unknown] = 0
        others = [each for each in field.summands if each not in field.tables.values()]
        slopes = slopes_for(simplexes, state, ((each, 1.0) for each in others if each in field.readers[simplexes]))
        constant = sum(each for _, each in field.constants) + sum(each.total() for each in others)
        tables = slopes_for(tokens, state, ((each, 1.0) for each in field.readers[tokens]))
        simplexes.update(state, slopes)
        constant += simplexes.log_normaliser(state.own[simplexes])
        self._priors, self._order = state.own[simplexes][0] + 1, groups.argsort(kind="stable")
        self._starts = starts_of(np.bincount(groups, minlength=self._priors.size // width + 1))
        constant += self._weigh(
            [np.append(tables[array], np.zeros(width)).reshape(-1, width) for array in tokens.moments]
        )
        shapes, notes, _ = self._propagate(wants_shares=False)
        state.own[simplexes] = [shapes - 1]
        self.approximate_log_evidence = constant + float(notes[:, k.LOG_EVIDENCE].sum())
        change, plain = notes[:, k.CHANGE].max(), int(notes[:, k.IS_PLAIN].sum())
        self.note = note_on(int(notes[:, k.ITERATIONS].max()), change)
        self.note += f", with only the means matched in {counted(plain, 'row')}" * bool(plain)
        if not change <= settings.tol:
            node, address = simplexes.node, np.flatnonzero(unknown)[notes[:, k.CHANGE].argmax() * width]
            element = field.graph.store.element_name(node.name, node.axes, int(address))
            self.faults = [Fault(node.name, element, "restless", f"still moved by {change:.2g} in the last iteration")]

    def _weigh(self, tables: list[Numbers]) -> float:
        """Sets each token's row of weights, and gives the log of all that they leave out."""
        tokens, pairs = self._tokens, list(zip(tables, self._tokens.token_rows()))
        pairs = [(table, rows[self._order]) for table, rows in pairs if table.any()] or [(tables[0], 0 * self._order)]
        firsts, self._rows = distinct((rows for _, rows in pairs), self._order.size)
        logs = np.sum([table[rows[firsts]] for table, rows in pairs], axis=0)
        peaks, self._repeats = logs.max(axis=1), tokens.repeats[self._order]
        if not np.isfinite(peaks).all():
            raise ImpossibleEvidence("an observation has probability zero under every component")
        self._weights, known = np.exp(logs - peaks[:, None]), slice(self._starts[-2], None)
        settled = self._repeats[known] @ np.log(self._weights.sum(axis=1))[self._rows[known]]
        return float(self._repeats @ peaks[self._rows] + settled + tokens.repeats @ tokens.offsets)

    def _propagate(self, wants_shares: bool) -> tuple[Numbers, Numbers, Numbers]:
        (damping, most, tol), width, starts = self._settings, self._tokens.width, self._starts
        count = starts.size - 2
        shapes, notes = np.zeros(self._priors.size), np.zeros((count, k.NOTES))
        shares = (self._weights / self._weights.sum(axis=1, keepdims=True))[self._rows if wants_shares else [0]]
        given = starts, self._rows, self._repeats, self._weights, self._priors, shapes, notes

        def work(ends: tuple[int, int]) -> None:
            scratch = np.zeros(np.diff(starts[ends[0] : ends[1] + 1]).max() * width), np.zeros(width)
            k.propagate(*ends, width, most, 1 - damping, tol, *given, *scratch, int(wants_shares), shares)

        cuts = np.flatnonzero(np.diff(starts[:count] * width // _CHUNK_CELLS, prepend=-1)).tolist()
        list(in_threads(work, list(zip(cuts, [*cuts[1:], count])), self._threads))
        return shapes, notes, shares

    def closed_form(self, node: Variable) -> Estimates:
        if node is self._simplexes.node:
            return self._simplexes.estimate(self._state, node)
        self._tokens.require_room(node)
        shares = self._propagate(wants_shares=True)[2]
        return Estimates(shares[self._order.argsort()[self._tokens.kinds]], self._tokens.values[node])

    def draw(self, wanted: Collection[Array], size: int, seed: np.random.SeedSequence) -> dict[Array, Numbers]:
        rng = np.random.default_rng(seed.generate_state(2))
        drawn = self._simplexes.draw(self._state, size, rng)
        for node in (node for node in self._tokens.nodes if node.stored in wanted):
            probs = self.of_node(node).probs
            assert probs is not None
            drawn[node.stored] = self._tokens.values[node][draw_positions(probs, size, rng)] + 0.0
        return drawn
