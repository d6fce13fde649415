"""What `gibbs`, `nuts` and `mh` share: a sampler put together from steps, as a recipe says."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from ppl.backends.mcmc import driver
from ppl.backends.mcmc.blocks import Joint, plan_joint_steps
from ppl.backends.mcmc.gibbs_steps import gibbs_step
from ppl.backends.mcmc.ground import Ground
from ppl.backends.mcmc.hamiltonian.summing import summed_out
from ppl.backends.mcmc.independent import independent_step
from ppl.backends.mcmc.machine import Sampler
from ppl.backends.mcmc.metropolis_steps import metropolis_steps
from ppl.backends.mcmc.neighbours import Units
from ppl.backends.mcmc.regeneration import plan_regeneration
from ppl.backends.mcmc.settings import Settings
from ppl.backends.mcmc.starts import GeneratedSampler
from ppl.backends.mcmc.state import Layout
from ppl.backends.mcmc.steps import Step
from ppl.backends.protocol import Plan, Refusal, Request
from ppl.compiler.program import Variable
from ppl.distributions.family import MATRICES
from ppl.errors import ModelError, did_you_mean
from ppl.factors.graph import FactorGraph
from ppl.factors.sequences import Chains
from ppl.factors.squares import jointly_gaussian
from ppl.factors.statistics import with_statistics
from ppl.ir.arrays import Array
from ppl.ir.operations import Numbers
from ppl.ir.reads import reads_of

_NANOSECONDS_PER_OPERATION = 5
# A shorter chain is not worth the kernels that suit a long one.
_LONG_CHAIN = 200


class Recipe(NamedTuple):
    """`method` gives a node its step unless the user chose one. If a run fails, the `rival` method gets a trial.

    `proposing` makes the steps of `mh`, and `key` identifies it.
    """

    method: str
    rival: str | None = None
    proposing: Callable[[Units], list[Step]] = partial(metropolis_steps, laws={})
    key: Hashable = None


def plan_sampler(graph: FactorGraph, request: Request, recipe: Recipe) -> Plan | Refusal:
    settings = Settings.of(request.options)
    return refusal_of(graph, settings, recipe) or plan_for(graph, sampler_for(graph, recipe, settings), request, recipe)


def refusal_of(graph: FactorGraph, settings: Settings, recipe: Recipe) -> Refusal | None:
    for node in graph.latents:
        if node.law and node.is_continuous and node.law.is_censored:
            return Refusal(
                f"{node} is censored but not observed; for a clipped value, use a `let` with `min`", node.span
            )
        if node.support in MATRICES and (
            recipe.method == "mh" or dict(settings.steps).get(node.name, "nuts") != "nuts"
        ):
            return Refusal(f"{node} is a matrix, which only NUTS can move", node.span)
    nodes = graph.program.variables
    for name, step in settings.steps:
        if name not in nodes or nodes[name].role != "node":
            raise ModelError(f"`steps` has `{name}`, which is not a node", help=did_you_mean(name, nodes))
        if step == "nuts" and not nodes[name].is_continuous:
            raise ModelError(f"`{name}` is discrete, so NUTS cannot move it")
    return None


def sampler_for(graph: FactorGraph, recipe: Recipe, settings: Settings) -> Sampler:
    key = "sampler", recipe.method, recipe.key, settings.design
    return graph.remember(key, lambda: Composition(graph, recipe, settings).sampler())


def reduced(graph: FactorGraph, settings: Settings) -> tuple[FactorGraph, list[str]]:
    return (graph, []) if "statistics" in settings.without else with_statistics(graph)


class Composition:
    """If it is only `part` of a sampler, it is given that one's layout and the nodes that it is to move."""

    def __init__(
        self, graph: FactorGraph, recipe: Recipe, settings: Settings, part: tuple[Layout, list[Variable]] | None = None
    ) -> None:
        self.graph, self.lines = (graph, []) if part else reduced(graph, settings)
        self.recipe, self.settings, self.is_whole = recipe, settings, part is None
        self.layout, nodes = part or (Layout(self.graph), graph.latents)
        self.chosen = {node: step for node in nodes if (step := dict(settings.steps).get(node.name))}
        for node in nodes:
            if node.support in MATRICES or (node.is_continuous and recipe.method == "nuts"):
                self.chosen.setdefault(node, "nuts")
        self.left = [node for node in _deepest_first(self.graph, nodes) if self.chosen.get(node) != "nuts"]

    def sampler(self) -> Sampler:
        return GeneratedSampler(self.layout, *self.steps(), self.recipe.method, self.lines)

    def steps(self) -> tuple[list[Step], Numbers]:
        """And the elements that zeros may trap."""
        graph, layout = self.graph, self.layout
        first, last = self._hamiltonian()
        first += self._gaussian()
        discrete = [node for node in graph.latents if not node.is_continuous and node in self.left]
        is_long = all(graph.store.count(node.axes) >= _LONG_CHAIN and node not in self.chosen for node in discrete)
        if is_long and self.recipe.method != "mh" and self.settings.block == "auto":
            first += self._paths(self._chains(discrete))
            discrete = [node for node in discrete if node in self.left]
        joint = Joint([], np.zeros(0, dtype=np.int64), np.zeros(0, dtype=np.int64))
        if _may_be_tied(graph, discrete):
            joint = plan_joint_steps(Ground(graph, layout, discrete), self.settings.block == "zeros")
        steps = [step for node in self.left for step in self._own_steps(node, joint)]
        redrawing = [] if last or not self.is_whole else plan_regeneration(graph, layout)
        return [step for step in [*first, *steps, *joint.steps, *redrawing, *last] if step.sites], joint.at_risk

    def _own_steps(self, node: Variable, joint: Joint | None = None) -> list[Step]:
        graph, kind = self.graph, self.chosen.get(node, self.recipe.method)
        mask, offset = graph.unknown(node.stored).copy(), graph.offsets[node.stored]
        if joint and kind != "mh":
            mask[joint.covered[(joint.covered >= offset) & (joint.covered < offset + mask.size)] - offset] = False
        if not mask.any():
            return []
        is_whole = kind not in ("mh", "slice") and not node.is_continuous and self.settings.scan == "sequential"
        if (
            is_whole
            and mask.sum() == graph.unknown(node.stored).sum()
            and (step := independent_step(graph, self.layout, node))
        ):
            return [step]
        units = Units(graph, self.layout, node, mask)
        return self.recipe.proposing(units) if kind == "mh" else [gibbs_step(units, kind == "slice")]

    def _hamiltonian(self) -> tuple[list[Step], list[Step]]:
        """The steps that come first, and those that close a sweep."""
        nodes = [node for node in self.graph.latents if self.chosen.get(node) == "nuts"]
        if not nodes:
            return [], []
        from ppl.backends.mcmc.hamiltonian.step import Density, nuts_step

        finite = [node for node in self.left if not node.is_continuous and node not in self.chosen]
        may_sum = "summing" not in self.settings.without and self.recipe.method == "nuts"
        summed = [found for node in finite if may_sum and (found := summed_out(self.graph, node))]
        self.left = [node for node in self.left if all(node is not each.node for each in summed)]
        chains = self._chains([node for node in finite if node in self.left]) if may_sum else None
        density = Density(
            self.graph, self.layout, nodes, summed, "noncentring" not in self.settings.without, chains=chains
        )
        step = nuts_step(density, nodes, self.is_whole and not self.left, self.settings)
        draws = [
            replace(own, description=f"{each.node}: summed out, then drawn given the rest", is_closing=not self.left)
            for each in summed
            for own in self._own_steps(each.node)
        ]
        draws += [replace(own, is_closing=not self.left) for own in self._paths(chains, is_summed=True)]
        return ([step, *draws], []) if self.left else ([step], draws)

    def _chains(self, nodes: list[Variable]) -> Chains | None:
        """Those that all these nodes form, which then need no other step."""
        if not nodes or not _may_be_tied(self.graph, nodes):
            return None
        from ppl.backends.mcmc.paths.embedding import hidden_chains

        chains = hidden_chains(self.graph, nodes)
        self.left = [node for node in self.left if not chains or node not in nodes]
        return chains

    def _paths(self, chains: Chains | None, is_summed: bool = False) -> list[Step]:
        if chains is None:
            return []
        from ppl.backends.mcmc.paths.embedding import path_step

        return [path_step(self.graph, self.layout, chains, is_summed)]

    def _gaussian(self) -> list[Step]:
        if self.recipe.method == "mh" or "blocking" in self.settings.without:
            return []
        free = [node for node in self.graph.latents if node in self.left and node not in self.chosen]
        nodes, squares = jointly_gaussian(self.graph, free)
        if sum(np.count_nonzero(self.graph.unknown(node.stored)) for node in nodes) < 2:
            return []
        from ppl.backends.mcmc.gaussian.step import gaussian_step

        others: Sequence[Variable] = (
            () if "collapsing" in self.settings.without else [n for n in free if n not in nodes]
        )
        step = gaussian_step(self.graph, self.layout, nodes, squares, others)
        self.left = [node for node in self.left if not step or node not in nodes]
        return [step] if step else []


def lines_of(graph: FactorGraph, sampler: Sampler) -> list[str]:
    lines = [*dict.fromkeys(line for step in sampler.steps for line in step.description.splitlines()), *sampler.notes]
    return lines + [f"`{array.name}`: drawn afterwards where no evidence depends on it" for array in graph.dropped]


def cost_of(sampler: Sampler, settings: Settings) -> float:
    return _NANOSECONDS_PER_OPERATION * settings.chains * (settings.warmup + (settings.draws or 1000)) * sampler.work


def plan_for(graph: FactorGraph, sampler: Sampler, request: Request, recipe: Recipe | None = None) -> Plan:
    settings, lines = Settings.of(request.options), lines_of(graph, sampler)
    rival = None
    if recipe and recipe.rival:
        rival = driver.Rival(partial(sampler_for, graph, Recipe(recipe.rival), settings))
        lines.append(f"if it mixes poorly, `{recipe.rival}` gets a trial, and the better of the two goes on")
    return Plan(
        lambda: driver.sample(graph, sampler, request, settings, rival),
        cost_of(sampler, settings),
        lambda: lines,
    )


def _deepest_first(graph: FactorGraph, nodes: list[Variable]) -> list[Variable]:
    """So that one sweep carries the data all the way up a hierarchy."""
    depth: dict[Array, int] = {}
    for group in graph.program.node_groups:
        parents = (parent for array in group for parent in graph.program.parents_of(array))
        depth |= dict.fromkeys(group, 1 + max((depth.get(parent, 0) for parent in parents), default=0))
    return sorted(nodes, key=lambda node: -depth[node.stored])


def _may_be_tied(graph: FactorGraph, nodes: list[Variable]) -> bool:
    """Whether some factor may read two of their elements."""
    arrays = {node.stored for node in nodes}
    for factor in graph.factors if arrays else ():
        reads = reads_of(factor.term, arrays.__contains__)
        if (
            len(reads) > 1
            or any(read.loops or read.address.is_random for read in reads)
            or arrays.intersection(graph.sources(factor.term))
        ):
            return True
    return False
