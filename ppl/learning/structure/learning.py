"""From a table and options to a model: the steps of `learn_structure`, in order."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ppl.arguments import listed
from ppl.errors import Intractable, ModelError, counted
from ppl.ir import tree
from ppl.learning.fitting import fit
from ppl.learning.structure.cases import Cases, cases_of, table_from
from ppl.learning.structure.confidence import edge_shares
from ppl.learning.structure.copies import as_leaves, copies_in
from ppl.learning.structure.findings import Edge, Findings
from ppl.learning.structure.gaps import Filling
from ppl.learning.structure.kernels.scores import LEAST_VARIANCE
from ppl.learning.structure.laws import Law, Regression, fitted_laws
from ppl.learning.structure.limits import Names, limits_of
from ppl.learning.structure.methods import Found, Search
from ppl.learning.structure.scoring import Score, Scorer
from ppl.learning.structure.settings import Settings
from ppl.learning.structure.trees import is_narrow
from ppl.learning.structure.writing import statements_for
from ppl.learning.tables.smoothing import Smoothing
from ppl.questions.asking import Call, Compilations
from ppl.workers import Workers, workers_of

Statements = tuple[tree.Statement, ...]
_SETTLING_SWEEPS, _AVERAGED_SWEEPS = 10, 30
_MOST_EM_STEPS = 1000


def learn(source: Any, method: Any, given: Mapping[str, Any]) -> tuple[Statements, Findings]:
    options = {name: value for name, value in given.items() if value is not None}
    settings, workers = Settings.of(method, options), workers_of(options.get("executor"))
    kinds = {kind: options.get(kind) for kind in ("discrete", "continuous", "ignore")}
    if "target" in options and options["target"] not in listed(kinds["discrete"]):
        kinds["discrete"] = [*listed(kinds["discrete"]), options["target"]]
    cases = cases_of(source, table_from(source), kinds, options.get("weights"), settings.kind_of_all)
    notes, copies = [variable.note for variable in cases.variables if variable.note], copies_in(cases.sample)
    search = _search(cases, settings, options, copies)
    found = search.run(cases.sample)
    for copy, original in copies.items():
        names = f"`{cases.names[original]}` and `{cases.names[copy]}`"
        notes.append(f"{names} always go together, so the data cannot tell which of them an edge belongs to.")
    statements = _fitted(cases, settings, found, notes)
    return statements, _findings(cases, search, found, notes, workers)


def _search(cases: Cases, settings: Settings, options: Mapping[str, Any], copies: dict[int, int]) -> Search:
    names, method = Names(cases.names, cases.left_out), settings.method
    root, target = (names.one(options[option], option) if option in options else None for option in ("root", "target"))
    required = listed(options.get("required"))
    if target is not None:
        required += [(cases.names[target], name) for name in cases.names if name != cases.names[target]]
        if root == target:
            raise ModelError("`root` is the root of the tree among the other columns, so it cannot be the `target`")
    most = settings.max_parents
    if widest := {"chow-liu": 1, "tan": 2, "treewidth": settings.treewidth}.get(method):
        most = widest if most is None else min(most, widest)
    limits = limits_of(names, cases.sample.sizes, required, options.get("forbidden"), options.get("tiers"), most)
    if method == "treewidth" and not is_narrow(limits.required, settings.treewidth):
        raise ModelError(f"the required edges alone are wider than a `treewidth` of {settings.treewidth}")
    if root is None and not callable(settings.test):
        limits = as_leaves(limits, copies)
    return Search(settings, limits, cases.names, root or 0, target)


def _fitted(cases: Cases, settings: Settings, found: Found, notes: list[str]) -> Statements:
    sample, graph, smoothing = cases.sample, found.graph, settings.smoothing
    if not sample.with_gaps:
        scorer = found.scorer or Scorer(sample, Score())
        return _written(cases, fitted_laws(sample, graph, smoothing, scorer.counts), notes)
    filling = found.filling or Filling(sample, settings.seed)
    if all(sample.sizes):
        start = Compilations(statements_for(cases, filling.laws(graph, Smoothing.of({}))))
        options: dict[str, Any] = {"weights": sample.weights, "threads": settings.threads, "smoothing": smoothing.kind}
        # With a limit of its own, a fit that reaches it leaves the warning to its caller.
        options["max_iter"] = _MOST_EM_STEPS
        options |= {} if smoothing.kind == "none" else {"strength": smoothing.strength}
        with suppress(Intractable):
            result = fit(start, Call.of(cases.as_table(), options), lambda statements: statements)
            notes += (
                [] if result.converged else [f"EM for the tables had not converged after {_MOST_EM_STEPS:,} steps."]
            )
            return tuple(result.model)
    filling.redraw(graph, _SETTLING_SWEEPS)
    notes.append(f"The numbers are averages over {_AVERAGED_SWEEPS} random fillings of the gaps.")
    return _written(cases, filling.averaged_laws(graph, smoothing, _AVERAGED_SWEEPS), notes)


def _written(cases: Cases, laws: list[Law], notes: list[str]) -> Statements:
    for name, law in zip(cases.names, laws):
        if isinstance(law, Regression) and law.sds.min() ** 2 < 2 * LEAST_VARIANCE:
            notes.append(f"`{name}` follows exactly from its parents in some rows, so a tiny sd stands in for 0.")
    return statements_for(cases, laws)


def _findings(cases: Cases, search: Search, found: Found, notes: list[str], workers: Workers | None) -> Findings:
    names, settings, pattern = cases.names, search.settings, search.pattern(found)

    def named(edges: list[tuple[int, int]]) -> list[Edge]:
        return [(names[parent], names[child]) for parent, child in sorted(edges)]

    undetermined, confidence, directions = named(pattern.open_edges()), None, None
    if settings.bootstrap:
        joined, directed = edge_shares(search, cases.sample, workers)
        ways = sorted({*joined, *pattern.edges, *(edge[::-1] for edge in pattern.edges)})
        confidence, directions = (
            {edge: counts[way] / settings.bootstrap for edge, way in zip(named(ways), ways)}
            for counts in (joined, directed)
        )
    blankets = found.blankets and {name: {names[at] for at in own} for name, own in zip(names, found.blankets)}
    headline = (
        f"Learned from {counted(cases.sample.rows, 'row')} by the method `{settings.method}`: "
        f"{counted(len(names), 'node')} and {counted(len(pattern.edges), 'edge')}, "
        f"{len(undetermined):,} of undetermined direction."
    )
    return Findings(
        headline, named(pattern.edges), undetermined, cases.left_out, notes, blankets or None, confidence, directions
    )
