"""The estimator for `param`s that are concentrations of Dirichlet and Beta nodes.

With the nodes integrated out, the likelihood depends on them only through tables of counts. Where labels are unknown,
those are drawn by collapsed Gibbs sampling between fixed-point updates, which is stochastic EM.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ppl.backends.mcmc.collapsed.kernels import transfers
from ppl.backends.mcmc.collapsed.modes import MOST_DRIFT, ModeRun
from ppl.backends.mcmc.collapsed.rewrite import Collapse, pruned
from ppl.backends.mcmc.collapsed.sampler import CollapsedSampler
from ppl.backends.mcmc.collapsed.tables import Table
from ppl.backends.mcmc.settings import Settings
from ppl.backends.modes.climbing import Point
from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.data.store import Store
from ppl.distributions.laws import Law
from ppl.factors.pieces import Unknowns
from ppl.ir.arrays import Axis
from ppl.ir.derivatives import pull_back
from ppl.ir.evaluate import row_numbers
from ppl.ir.operations import OPERATIONS, Numbers
from ppl.ir.reads import INSTANCE
from ppl.ir.terms import ONE, Term
from ppl.learning.ascent import ascend
from ppl.learning.coordinates import Coordinates
from ppl.learning.params import blank_params, even_chances, params_of
from ppl.learning.protocol import Estimator, Job, Limits, Run, Values
from ppl.learning.slopes import Dependence, factor_of_prior, priors_of
from ppl.learning.tables.layout import placeholders, question_of
from ppl.questions.asking import Question
from ppl.results.labels.modes import drift_of

# In sweeps: before the first update, since labels at random suggest a vast concentration, and between updates.
_BURN_IN, _BETWEEN = 50, 10
# A small model takes as many draws of its counts for each update as this work allows.
_WORK, _MOST_DRAWS = 1e6, 5
# A run may rest for long before it finds a better mode, so it goes on for this much work, within these bounds.
_FIRST_WORK, _FEWEST_ITERATIONS = 2e8, (40, 200)
_UPDATES = 2
_MOST_LOG_DRIFT, _NEXT_TO_NOTHING = 0.05, 0.01
_USUAL_START, _LEAST, _MOST = 0.1, 1e-10, 1e10


def estimator(job: Job) -> Estimator | None:
    program = job.compilations.plain.program
    params = params_of(program)
    has_tables = any(node.support in ("simplex", "unit") for node in program.nodes)
    if job.cases or job.call.method not in ("auto", "gibbs") or not (params and has_tables):
        return None
    if not all(factor.owner for factor in program.body.factors) or any(
        each.rank > 1 or each.is_ordered for each in params
    ):
        return None
    store = job.compilations.store_for(job.call)
    blank = blank_params(store)
    question = question_of(job, placeholders(store, {each: _usual(each, store) for each in blank}))
    collapse = Collapse(pruned(question.graph))
    if not collapse.is_sound or (collapse.rest and not collapse.labels):
        return None
    collapse.find_tokens()
    terms = [*(factor.term for factor in collapse.factors), *(table.cell for table in collapse.tables)]
    varies, unknowns = Dependence(collapse.graph.store, params, terms).varies, Unknowns(collapse.graph)
    tables = [table for table in collapse.tables if varies(table.cell)]
    is_own = all(table.node and unknowns.is_known(table.cell) for table in tables)
    is_direct = not any(array.is_derived and varies(array.element) for table in tables for array in table.cell.arrays)
    if not (tables and is_own and is_direct) or any(varies(factor.term) for factor in collapse.factors):
        return None
    return ConcentrationEstimator(question, collapse, tables, params, blank, priors_of(job.compilations))


def _usual(param: Variable, store: Store) -> Numbers:
    return even_chances(param, store) if param.support == "simplex" else np.full(store.count(param.axes), _USUAL_START)


class _Counts(NamedTuple):
    """The cells of a table that are not zero: where each has its prior, and its count; and the total of each row."""

    places: Numbers
    counts: Numbers
    totals: Numbers

    @staticmethod
    def of(table: Table, cells: Numbers, store: Store) -> _Counts:
        at, width = np.flatnonzero(cells), store.count(table.axes[-1:])
        places = at % max(1, store.count(table.prior.axes))
        return _Counts(places, cells[at], np.bincount(at // width, cells[at], store.count(table.axes[:-1])))


class _Height(NamedTuple):
    """The slope of the objective along each parameter is `rising` less `falling`, neither of which is negative."""

    log_likelihood: float
    log_prior: float
    rising: Values
    falling: Values


class ConcentrationEstimator(Estimator):
    def __init__(
        self,
        question: Question,
        collapse: Collapse,
        tables: Sequence[Table],
        params: Sequence[Variable],
        blank: Sequence[Variable],
        priors: dict[str, Law],
    ) -> None:
        self._question, self._collapse, self._tables = question, collapse, tables
        self._blank, self._priors = blank, priors
        self.params, self.store, self.is_exact = params, collapse.graph.store, not collapse.labels
        self.method = "exact likelihood of counts" if self.is_exact else "stochastic EM"
        # Each run may find another mode of the labels.
        self.restarts, self._seeds = 1 if self.is_exact else 3, np.random.default_rng(question.call.seed or 0)
        self._bound = {param.name: self.store.values(param.stored) for param in params}

    def given(self) -> Values:
        return {param.name: self._bound[param.name] for param in self.params if param not in self._blank}

    def start(self, given: Values, rng: np.random.Generator) -> Values:
        return {param.name: _usual(param, self.store) for param in self.params} | given

    def _batch(self, values: Values) -> Batch:
        return Batch(self.store, 1, {param.stored: values[param.name][:, None] for param in self.params})

    def _height(self, values: Values, draws: Sequence[Sequence[_Counts]]) -> _Height:
        """The part of the log joint that the parameters change, averaged over draws of the counts."""
        from scipy.special import digamma

        batch, lgamma, arrays = self._batch(values), OPERATIONS["lgamma"], {param.stored for param in self.params}
        rising, falling = ({name: np.zeros(own.size) for name, own in values.items()} for _ in range(2))

        def spread(term: Term, axes: tuple[Axis, ...], up: Numbers | float, down: Numbers | float) -> None:
            for sink in pull_back([(term, ONE)], lambda part: not arrays.isdisjoint(part.arrays), lambda _: False):
                points, name = self.store.instances(axes).expand(sink.loops), sink.leaf.value.name
                own, at = points.indices[INSTANCE], points.full(sink.leaf.args[0])
                slopes, ups, downs = (
                    batch.table(sink.value, points)[:, 0],
                    *(np.take(each, own, mode="clip") for each in (up, down)),
                )
                np.add.at(rising[name], at, np.where(slopes > 0, slopes * ups, -slopes * downs))
                np.add.at(falling[name], at, np.where(slopes > 0, slopes * downs, -slopes * ups))

        height = 0.0
        for table, own in zip(self._tables, zip(*draws)):
            prior, width = table.concentrations(batch), self.store.count(table.axes[-1:])
            places, counts = (np.concatenate([draw[field] for draw in own]) for field in (0, 1))
            totals, cells, repeats = np.stack([draw.totals for draw in own]), prior.ravel(), width // prior.shape[1]
            mass = prior.sum(axis=1) * repeats
            height += (lgamma(cells[places] + counts) - lgamma(cells)[places]).sum() - (
                lgamma(mass + totals) - lgamma(mass)
            ).sum()
            up = np.bincount(places, digamma(cells[places] + counts) - digamma(cells)[places], cells.size)
            down = (digamma(mass + totals) - digamma(mass)).sum(axis=0 if table.varies_by_row else None)
            spread(
                table.cell, table.prior.axes, up / len(draws), np.repeat(down * repeats, prior.shape[1]) / len(draws)
            )
        log_prior = 0.0
        for param in (param for param in self.params if param.name in self._priors):
            axes, term = factor_of_prior(param, self._priors[param.name])
            log_prior += batch.table(term, self.store.instances(axes)).sum()
            spread(term, axes, 1.0, 0.0)
        return _Height(height / len(draws), log_prior, rising, falling)

    def run(self, start: Values, limits: Limits) -> Run:
        return self._exactly(start, limits) if self.is_exact else self._by_sampling(start, limits)

    def _exactly(self, start: Values, limits: Limits) -> Run:
        collapse, coordinates = self._collapse, Coordinates(self.params, self._priors, self.store)
        graph, batch = collapse.graph, Batch(self.store, 1)
        for table in collapse.tables:
            cells = table.tally(graph, collapse.factors, {})
            totals = cells.reshape(self.store.count(table.axes[:-1]), -1).sum(axis=1)
            batch.values |= {table.counts: cells[:, None], table.totals: totals[:, None]}
        draws = [[_Counts.of(table, batch.values[table.counts][:, 0], self.store) for table in self._tables]]
        fixed = [
            *collapse.others,
            *(factor for table in collapse.tables if table not in self._tables for factor in table.factors()),
        ]
        rest = sum(float(graph.log_densities(factor, batch).sum()) for factor in fixed)

        @np.errstate(all="ignore")
        def at(q: Numbers) -> Point:
            values = coordinates.values(q)
            if any((table.concentrations(self._batch(values)) <= 0).any() for table in self._tables):
                return Point(q, -np.inf, np.zeros(q.size))
            found = self._height(values, draws)
            slopes = coordinates.slopes(q, {name: found.rising[name] - found.falling[name] for name in values})
            return Point(q, float(np.nan_to_num(rest + found.log_likelihood + found.log_prior, nan=-np.inf)), slopes)

        ascent = ascend(at, at(coordinates.point(start)), limits)
        values = coordinates.values(ascent.point.q)
        notes = self._notes(values)
        return Run(
            values,
            rest + self._height(values, draws).log_likelihood,
            ascent.trace,
            ascent.converged and not notes,
            notes,
        )

    def _notes(self, values: Values) -> list[str]:
        vast = [name for name, own in values.items() if own.max(initial=0) > _MOST**0.5]
        return [f"`{name}` grows without bound: the rows differ no more than chance would make them." for name in vast]

    def _updated(self, values: Values, draws: Sequence[Sequence[_Counts]]) -> Values:
        """Minka's update: each is scaled by the ratio of the two parts of its slope."""
        for _ in range(_UPDATES):
            for param in self.params:
                found, own = self._height(values, draws), values[param.name]
                up, down = found.rising[param.name], found.falling[param.name]
                rows = row_numbers(self.store.row_starts(param.axes)) if param.support == "simplex" else None
                if rows is not None:
                    pull = np.bincount(rows, own * (up - down))[rows]
                    up, down = up - np.minimum(pull, 0), down + np.maximum(pull, 0)
                own = (own * np.divide(up, down, out=np.ones(own.size), where=down > 0)).clip(
                    _LEAST, min(_MOST, param.stored.bounds[1])
                )
                values = values | {param.name: own if rows is None else own / np.bincount(rows, own)[rows]}
        return values

    def _by_sampling(self, start: Values, limits: Limits) -> Run:
        settings = Settings(chains=1)
        sampler = CollapsedSampler(self._collapse, settings, keeps_all=False)
        run = ModeRun(
            sampler, replace(self._question.request(None), seed=int(self._seeds.integers(1 << 62))), settings, None
        )
        (chain,), count = run.chains, int(np.clip(_WORK / (_BETWEEN * sampler.work), 1, _MOST_DRAWS))

        def adopt(values: Values) -> None:
            for table in self._tables:
                prior = table.concentrations(self._batch(values))
                sampler.cells(chain, table.prior)[:] = prior.ravel()
                sampler.cells(chain, table.mass)[:] = prior.mean(axis=1) * self.store.count(table.axes[-1:])
            for sweep in sampler.sweeps:
                sweep.run(chain, sweep.transfer(transfers.LOAD_PRIORS))

        run.begin(_BURN_IN * bool(self._collapse.rest), _BURN_IN + limits.max_iter * count * _BETWEEN)
        adopt(start)
        run.sweep(_BURN_IN)
        fewest = np.clip(_FIRST_WORK / (count * _BETWEEN * sampler.work), *_FEWEST_ITERATIONS)
        path, trace, has_settled = [start], list[float](), False
        while True:
            draws, heights = [], []
            for _ in range(count):
                run.sweep(_BETWEEN)
                draws.append(
                    [_Counts.of(table, sampler.cells(chain, table.counts), self.store) for table in self._tables]
                )
                heights.append(run.log_joints[0])
            # The sampler's own log joint is at the values that the model was bound with.
            found = self._height(path[-1], draws)
            log_joint = float(np.mean(heights)) + found.log_likelihood - self._height(self._bound, draws).log_likelihood
            trace.append(log_joint + found.log_prior)
            has_settled = len(trace) > fewest and _has_settled(trace, path, run.draws_counted)
            if has_settled or len(trace) > limits.max_iter:
                break
            path.append(self._updated(path[-1], draws))
            adopt(path[-1])
        late = path[-1 - len(path) // 4 :]
        values = {name: np.mean([each[name] for each in late], axis=0) for name in start}
        notes = self._notes(values)
        note = "The likelihood and its trace are of the data together with drawn labels."
        return Run(values, log_joint, trace, has_settled and not notes, [*notes, note])


def _has_settled(trace: Sequence[float], path: Sequence[Values], draws: float) -> bool:
    """Over the later half of the run, by quantities that have no labels: the log joint, and each parameter's total."""
    half = len(trace) // 2
    rows = [
        np.array(trace[half:]),
        *(np.log([values[name].sum() + _NEXT_TO_NOTHING for values in path[half:]]) for name in path[0]),
    ]
    drift, noise = drift_of(np.array(rows))
    return bool((np.abs(drift) <= np.array([MOST_DRIFT * draws, *[_MOST_LOG_DRIFT] * len(path[0])]) + noise).all())
