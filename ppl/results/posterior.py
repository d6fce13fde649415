"""What `infer` returns, and the `Answer` of a backend that stands behind it."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from ppl.compiler.program import Tensor, Variable
from ppl.data.derived import Batch
from ppl.errors import Intractable, ModelError, within_limits
from ppl.factors.graph import FactorGraph
from ppl.ir.arrays import BOOL, Array
from ppl.ir.operations import Numbers
from ppl.results import cases
from ppl.results.arranging import arrange
from ppl.results.marginal import Estimates, Marginal

if TYPE_CHECKING:
    from ppl.results.labels.modes import Modes
    from ppl.results.summary import Summary
    from ppl.results.verdict import Fault

# An answer with no draws of its own makes this many, or fewer if they would hold more than this many values.
_CHAINS, _DRAWS, _FEWEST_DRAWS, _MOST_VALUES = 4, 1000, 10, 1 << 25


class Quantity(NamedTuple):
    """Something to report: a whole `variable`, or else an expression."""

    name: str
    value: Tensor
    variable: Variable | None = None
    # Whether it is a Boolean whose probability was asked for.
    is_event: bool = False

    @staticmethod
    def of(variable: Variable) -> Quantity:
        return Quantity(variable.name, variable.value, variable)

    @property
    def node(self) -> Array | None:
        return self.variable.stored if self.variable and self.variable.role == "node" else None


class Resolver(Protocol):
    def __call__(self, text: str, as_event: bool = False) -> Quantity:
        """What a name or an expression in the language means."""


class Answer(ABC):
    """What a backend's run gives."""

    graph: FactorGraph
    exact: bool
    log_evidence: float | None = None
    # The method that ended the run, if the one that began it may have handed over.
    method: str | None = None
    faults: Sequence[Fault] = ()
    acceptance: Mapping[str, float] = {}
    # For a sampler, the sweeps of each chain that its draws came from.
    sweeps: int = 0
    # For weighted draws, how many independent ones they are worth.
    effective_size: float | None = None
    # For a variational method, its lower bound on the log evidence after each sweep.
    trace: Sequence[float] = ()
    # What a method that is not exact takes the log evidence to be.
    approximate_log_evidence: float | None = None
    # How it was run, in a few words.
    note: str = ""
    # What a sampler noted of each kept draw, such as `diverging`, under ArviZ's names and with shape (chain, draw).
    sample_stats: Mapping[str, Numbers] = {}
    # If it describes one chain's mode alone, how the chains compare.
    modes: Modes | None = None

    @abstractmethod
    def estimate(self, quantity: Quantity) -> Estimates: ...

    @abstractmethod
    def sample(self, size: int, rng: np.random.Generator) -> Batch:
        """Joint draws of every node."""

    def joint_draws(self) -> tuple[Batch, tuple[int, int]]:
        """The same draws each time, of the nodes whose draws were kept, chain after chain; and their (chain, draw)."""
        store = self.graph.store
        elements = sum(store.count(node.axes) for node in store.program.nodes)
        draws = min(_DRAWS, max(_FEWEST_DRAWS, _MOST_VALUES // (_CHAINS * max(1, elements))))
        return self.sample(_CHAINS * draws, np.random.default_rng(0)), (_CHAINS, draws)

    def some_draws(self, size: int, rng: np.random.Generator) -> Batch:
        """Like `sample`, but without any node whose draws were not kept."""
        return self.sample(size, rng)


class Posterior:
    """Index it with a name, an element or any expression in the language.

    `ask_again` gives another exact answer, if there is one, for a quantity that `answer` cannot work out.
    """

    def __init__(
        self,
        answer: Answer,
        method: str,
        resolve: Resolver,
        targets: Sequence[Quantity] | None,
        ask_again: Callable[[Quantity], Answer | None] | None = None,
    ) -> None:
        self.answer, self.method, self.resolve, self.targets = answer, method, resolve, targets
        self._ask_again, self._marginals = ask_again, dict[str, Marginal]()

    @property
    def exact(self) -> bool:
        return self.answer.exact

    @property
    def converged(self) -> bool:
        return not self.answer.faults

    @property
    def faults(self) -> list[str]:
        """Why `converged` is false."""
        return [f"`{fault.element}` {fault.description}" for fault in self.answer.faults]

    @property
    def acceptance(self) -> dict[str, float]:
        """For each node that moves by proposals, the share accepted after warm-up."""
        return dict(self.answer.acceptance)

    @property
    def divergences(self) -> int:
        """How many of the kept draws ended a NUTS trajectory that diverged."""
        return int(np.sum(self.answer.sample_stats.get("diverging", 0)))

    @property
    def modes(self) -> Modes | None:
        """None unless one chain's mode is reported in place of all the chains together."""
        return self.answer.modes

    @property
    def collapsed_log_joint(self) -> Numbers:
        """Of each draw together with the evidence, with the collapsed nodes integrated out: (chain, draw)."""
        if "lp" not in self.answer.sample_stats:
            raise ModelError(f"`{self.method}` collapsed no node in this run", help="use `log_joint()`")
        return self.answer.sample_stats["lp"].copy()

    @property
    def effective_sample_size(self) -> float | None:
        """Of `rejection` and `likelihood-weighting`. A chain's is on each marginal."""
        return self.answer.effective_size

    @property
    def log_evidence(self) -> float:
        if self.answer.log_evidence is None:
            raise Intractable(f"`{self.method}` does not give the evidence", help="use an exact method")
        return self.answer.log_evidence

    @property
    def trace(self) -> list[float]:
        """Of `variational`: its lower bound on the log evidence after each sweep."""
        return list(self.answer.trace)

    @property
    def approximate_log_evidence(self) -> float | None:
        """The last bound of `variational`, or the estimate of `ep`."""
        return self.answer.approximate_log_evidence

    @within_limits
    def marginal(self, quantity: Quantity) -> Marginal:
        try:
            estimates = self.answer.estimate(quantity)
        except Intractable:
            other = self._ask_again and self._ask_again(quantity)
            if not other:
                raise
            estimates = other.estimate(quantity)
        return Marginal(quantity.name, quantity.value, self.answer.graph.store, estimates, self.exact)

    def __getitem__(self, text: str) -> Marginal:
        found = self._marginals.get(text) if isinstance(text, str) else None
        if found is None:
            found = self._marginals[text] = self.marginal(self.resolve(text))
        return found

    def prob(self, event: str) -> Any:
        """A float; or an array, for an event with axes."""
        return self.chance(self.resolve(event, as_event=True))

    @within_limits
    def pairwise(self, name: str) -> Any:
        """Of a finite node, each step with the next: (its axes, the last one shorter by 1..., states, states)."""
        from ppl.results.neighbours import pairwise

        return pairwise(self, self.resolve(name))

    def chance(self, event: Quantity) -> Any:
        assert event.value.domain is BOOL
        return self.marginal(event).mean

    def _reported(self) -> list[Quantity]:
        if self.targets is not None:
            return list(self.targets)
        store = self.answer.graph.store

        def is_unknown(variable: Variable) -> bool:
            if variable.role == "node":
                return bool(store.hidden(variable.stored).any())
            is_observed = variable.name in store.entries
            return variable.role == "let" and not variable.axes and variable.value.term.is_random and not is_observed

        return [Quantity.of(variable) for variable in store.program.variables.values() if is_unknown(variable)]

    def __iter__(self) -> Iterator[str]:
        """The targets; or with none, each node that is not wholly observed and each random scalar `let`."""
        return (quantity.name for quantity in self._reported())

    def __contains__(self, name: object) -> bool:
        return name in list(self)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Whole, as `.ppl`, which `ppl.reopen` reads; or as `.json`, `.csv`, `.txt` or `.nc`."""
        import_module("ppl.storage.files").save(self, path)

    def summary(self) -> Summary:
        from ppl.results.summary import summarise

        return summarise(self, self._reported())

    def __repr__(self) -> str:
        return str(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @within_limits
    def to_pandas(self, draws: bool = False) -> Any:
        """The rows of `summary`; or with `draws`, a row for each draw and a column for each unknown element."""
        from ppl.results.frames import summary_frame

        return summary_frame(self.summary().parts, draws)

    @within_limits
    def to_xarray(self, draws: bool = False) -> Any:
        """A dataset of what `to_xarray` gives for each variable."""
        from ppl.results.frames import dataset

        return dataset([marginal for marginal, _ in self.summary().parts], draws)

    @within_limits
    def simulate(
        self,
        data: Any = None,
        n: int | None = None,
        seed: int | None = None,
        *,
        redraw: str | Iterable[str] = (),
        ignore_unknown: bool = False,
    ) -> dict[str, Any]:
        """Posterior predictive cases, one for each draw or else `n`: the observations again, or at the inputs `data`.

        The nodes named in `redraw` are drawn afresh too.
        """
        from ppl.results.predictive import Prediction

        answer, rng = self.answer, cases.generator(seed)
        prediction = Prediction(answer.graph, data, redraw, ignore_unknown)
        batch = prediction.draw(self.some_draws(n, rng), rng)
        return cases.labelled(batch, cases.known_variables(answer.graph, batch))

    def some_draws(self, n: int | None, rng: np.random.Generator) -> Batch:
        if n is None:
            return self.answer.joint_draws()[0]
        cases.require_room(cases.checked_count(n) * max(1, self.answer.graph.unknown_elements().size))
        return self.answer.some_draws(int(n), rng)

    @within_limits
    def log_likelihood(self) -> dict[str, Any]:
        """For each observed node, the log density of each observation at each draw: (chain, draw, its plates...)."""
        graph, (batch, shape) = self.answer.graph, self.answer.joint_draws()
        return {
            node.name: arrange(logs.reshape(-1, *shape), graph.program.factor_of[node.stored].axes, graph.store, 2)
            for node, logs in cases.log_likelihoods(graph, batch).items()
        }

    @within_limits
    def log_joint(self) -> Numbers:
        """The log density of each draw together with the evidence: (chain, draw)."""
        batch, shape = self.answer.joint_draws()
        return cases.log_joints(self.answer.graph, batch).reshape(shape)

    @within_limits
    def to_arviz(self, log_likelihood: bool | None = None, predictive: bool = False, seed: int | None = None) -> Any:
        """The draws as an ArviZ object. Labels become their positions, and ragged axes are laid flat.

        By default it has the log likelihood if that can be had cheaply. `predictive` adds the draws of `simulate`.
        """
        from ppl.results.export import to_arviz

        return to_arviz(self, self._reported(), log_likelihood, predictive, seed)
