"""Any method's answer, through what every `Answer` offers."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property

import numpy as np

from ppl.backends.mcmc.collapsed.answer import LabelDraws, from_draws
from ppl.compiler.program import Variable
from ppl.data.derived import Batch
from ppl.errors import Intractable, ModelError
from ppl.factors.graph import FactorGraph
from ppl.ir.operations import Numbers
from ppl.results.diagnostics import Diagnostics
from ppl.results.labels.modes import Modes
from ppl.results.marginal import Estimates, Marginal
from ppl.results.posterior import Answer, Posterior, Quantity
from ppl.results.sampled import Record, SampledAnswer
from ppl.results.verdict import Fault
from ppl.storage.evidence import Document

# Draws that a method makes only on request would dwarf the rest of the file: of an approximation with more elements
# than the first, or of a node with more values in all than the second.
_MOST_DRAWN, _MOST_VALUES = 1000, 1 << 24
_USUAL_DRAWS = 4000


def answer_document(posterior: Posterior) -> Document:
    answer, store = posterior.answer, posterior.answer.graph.store
    found = {marginal.name: marginal.estimates for marginal, _ in posterior.summary().parts}
    nodes = [] if answer.exact else [node for node in store.program.nodes if store.hidden(node.stored).any()]
    for node in (node for node in nodes if node.name not in found):
        with suppress(ModelError, Intractable):
            found[node.name] = answer.estimate(Quantity.of(node))
    own = {node: found[node.name] for node in nodes if node.name in found}
    is_sampled = bool(answer.sweeps or answer.effective_size) or any(each.diagnostics for each in own.values())
    is_small = 0 < sum(store.count(node.axes) for node in nodes) <= _MOST_DRAWN
    draws = _sampled_draws(answer, own) if is_sampled else _joint_draws(answer, own) if is_small else {}
    return {
        "method": posterior.method,
        "exact": answer.exact,
        "log_evidence": answer.log_evidence,
        "approximate_log_evidence": answer.approximate_log_evidence,
        "trace": np.array(answer.trace, dtype=float),
        "faults": [fault._asdict() for fault in answer.faults],
        "acceptance": list(answer.acceptance.items()),
        "sweeps": answer.sweeps,
        "effective_size": answer.effective_size,
        "note": answer.note,
        "sampled": is_sampled,
        "modes": answer.modes and {**vars(answer.modes), "stability": list(answer.modes.stability.items())},
        "sample_stats": {name: np.asarray(values) for name, values in answer.sample_stats.items()},
        "estimates": [estimates_document(name, estimates) for name, estimates in found.items()],
        "draws": [{"name": name, "draws": values} for name, values in draws.items() if values is not None],
    }


def _sampled_draws(answer: Answer, own: dict[Variable, Estimates]) -> dict[str, Numbers | None]:
    """A sampler's draws of its nodes are joint already."""
    found = {node.name: estimates.draws for node, estimates in own.items()}
    count = next((draws[:1].size for draws in found.values() if draws is not None), _USUAL_DRAWS)
    for node, estimates in own.items():
        if estimates.make_draws and count * answer.graph.store.count(node.axes) <= _MOST_VALUES:
            found[node.name] = estimates.make_draws()
    return found


def _joint_draws(answer: Answer, own: dict[Variable, Estimates]) -> dict[str, Numbers | None]:
    try:
        batch, shape = answer.joint_draws()
    except (ModelError, Intractable):
        return {}
    found: dict[str, Numbers | None] = {}
    for node in answer.graph.program.nodes:
        if node.stored in batch.values and answer.graph.store.hidden(node.stored).any():
            draws, known = batch.values[node.stored].reshape(-1, *shape), own[node].draws if node in own else None
            if node.domain and answer.graph.store.limits(node.stored)[1] < 1 << 7:
                draws = draws.astype(np.int8)
            found[node.name] = known if known is not None and np.array_equal(known, draws) else draws
    return found


def estimates_document(name: str, estimates: Estimates) -> Document:
    is_tallied = isinstance(estimates, LabelDraws)
    return {
        "name": name,
        "tallied": is_tallied,
        "probs": None if is_tallied else estimates.probs,
        "values": estimates.values,
        "moments": estimates.moments,
        "draws": estimates.draws,
        "diagnostics": estimates.diagnostics and estimates.diagnostics._asdict(),
        "excuse": estimates.excuse,
        "normal": estimates.is_normal,
        "drawn_later": estimates.make_draws is not None,
    }


def estimates_from(saved: Document, make_draws: Callable[[], Numbers], chain: int | None) -> Estimates:
    if saved["tallied"]:
        return LabelDraws(saved["name"], saved["draws"], saved["values"], chain)
    moments = saved["moments"] and (saved["moments"][0], saved["moments"][1])
    diagnostics = saved["diagnostics"] and Diagnostics(**saved["diagnostics"])
    return Estimates(
        *(saved["probs"], saved["values"], moments, saved["draws"], diagnostics, saved["excuse"]),
        make_draws=make_draws if saved["drawn_later"] else None,
        is_normal=saved["normal"],
        chain=chain,
    )


def check_length(saved: Document, count: int) -> None:
    """Of an estimate's arrays, against what they are of, which is known only once the model is bound."""
    arrays = [
        saved.get("probs"),
        saved.get("draws"),
        *(saved.get("moments") or ()),
        *(saved.get("diagnostics") or {}).values(),
    ]
    if any(array is not None and len(array) != count for array in arrays):
        raise ValueError(f"the numbers of `{saved['name']}` do not fit the model")


class SavedAnswer(Answer):
    """What was not saved comes from a sampler's saved draws. For any other method, `run_again` works it out anew."""

    def __init__(self, graph: FactorGraph, document: Document, run_again: Callable[[], Posterior]) -> None:
        self.graph, self._run_again = graph, run_again
        self.exact, self.log_evidence, self.method = document["exact"], document["log_evidence"], document["method"]
        self.faults, self.acceptance = [Fault(**each) for each in document["faults"]], dict(document["acceptance"])
        self.sweeps, self.effective_size, self.note = document["sweeps"], document["effective_size"], document["note"]
        self.sample_stats, self.trace = document["sample_stats"], document["trace"].tolist()
        self.approximate_log_evidence = document["approximate_log_evidence"]
        self._saved = {each["name"]: each for each in document["estimates"]}
        self._draws = {each["name"]: each["draws"] for each in document["draws"]}
        self._is_sampled = document["sampled"]
        if modes := document["modes"]:
            self.modes = Modes(modes["reported"], modes["sweeps"], modes["log_joint"], dict(modes["stability"]))
        self._scalars: Sequence[Quantity] = ()
        has_chains = any(len(values) > 1 for values in self.sample_stats.values())
        self._chain = self.modes.reported if self.modes and has_chains else None

    def expect(self, quantities: Sequence[Quantity]) -> None:
        store, nodes = self.graph.store, [Quantity.of(node) for node in self.graph.program.nodes]
        self._scalars = [each for each in quantities if not each.value.axes and each.name in self._saved]
        for quantity in (*quantities, *nodes):
            name = quantity.name
            for saved in (self._saved.get(name, {}), {"name": name, "draws": self._draws.get(name)}):
                check_length(saved, store.count(quantity.value.axes))

    def estimate(self, quantity: Quantity) -> Estimates:
        store, value, term = self.graph.store, quantity.value, quantity.value.term
        for known in (quantity, *(each for each in self._scalars if each.value.term is term and not value.axes)):
            if known.name in self._saved:
                return self._restored(known)
        node = store.program.variable_of.get(term.value) if term.op == "load" else None
        if node and node.role == "node" and node.name in self._saved and not term.args[0].is_random:
            return self._restored(Quantity.of(node)).select(store.instances(value.axes).full(term.args[0]))
        return self._worked_out(quantity)

    def _restored(self, quantity: Quantity) -> Estimates:
        saved = self._saved[quantity.name]

        def later() -> Numbers:
            if self._is_sampled and quantity.node and quantity.name not in self._draws:
                raise ModelError(f"the draws of `{quantity.name}` were too many to save", help="ask for fewer `draws`")
            found = self._source.estimate(quantity)
            return np.asarray(found.make_draws() if found.make_draws else found.draws)

        return estimates_from(saved, later, self._chain)

    def _worked_out(self, quantity: Quantity) -> Estimates:
        if not (self._is_sampled or self._draws):
            return self._repeated().marginal(quantity).estimates
        if not self._is_sampled and self._again:
            # A closed form is better than draws, but any draws must be joint with the saved ones.
            closed = self._again.marginal(quantity).estimates
            if closed.draws is None:
                return replace(closed, make_draws=lambda: np.asarray(self._sampled.estimate(quantity).draws))
        found = self._sampled.estimate(quantity)
        if self._chain is not None and found.draws is not None:
            return from_draws(self.graph, quantity.name, quantity.value, found.draws, self._chain)
        if self.effective_size is None or found.draws is None:
            return found
        # Draws that were resampled from weighted cases have the error of those cases as well as their own.
        own = Marginal(quantity.name, quantity.value, self.graph.store, found).diagnostics
        share = 1 / (1 + np.nan_to_num(own.ess_bulk) / self.effective_size)
        sizes = {"ess_bulk": own.ess_bulk * share, "ess_tail": own.ess_tail * share}
        return replace(found, diagnostics=own._replace(mcse=own.mcse / np.sqrt(share), **sizes))

    @cached_property
    def _again(self) -> Posterior | None:
        """None if another run comes to another answer."""
        posterior = self._run_again()
        for marginal, _ in () if self.exact else posterior.summary().parts:
            saved, found = self._saved[marginal.name], marginal.estimates
            for before, now in ((saved["probs"], found.probs), (saved["moments"], found.moments)):
                if before is not None and (now is None or not np.allclose(before, now, equal_nan=True)):
                    return None
        return posterior

    def _repeated(self) -> Posterior:
        if self._again is None:
            message = f"this was not saved, and another run of `{self.method}` comes to another answer"
            raise Intractable(message, help="give the run a `seed`, or name what you want in `targets`")
        return self._again

    @cached_property
    def _sampled(self) -> Answer:
        from ppl.results.diagnostics import diagnose

        records = []
        for node in self.graph.program.nodes:
            draws, checked = self._draws.get(node.name), self._saved.get(node.name, {}).get("diagnostics")
            if checked or draws is not None:
                found = Diagnostics(**checked) if checked else diagnose(np.asarray(draws))
                records.append(Record(Quantity.of(node), np.arange(found.mean.size), found, draws))
        kept = (*self._draws.values(), *(each["draws"] for each in self._saved.values()))
        shape = next((draws.shape[1:] for draws in kept if draws is not None), (1, 1))
        return SampledAnswer(self.graph, records, shape, self.faults, self.acceptance, self.note, self.sweeps)

    @property
    def _source(self) -> Answer:
        return self._sampled if self._is_sampled or self._draws else self._repeated().answer

    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        return self._source.sample(size, rng)

    def joint_draws(self) -> tuple[Batch, tuple[int, int]]:
        return self._source.joint_draws()

    def some_draws(self, size: int, rng: np.random.Generator) -> Batch:
        return self._source.some_draws(size, rng)
