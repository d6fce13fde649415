"""Whether `auto` starts with NUTS or with draws from conditionals."""

from __future__ import annotations

import numpy as np

from ppl.backends.mcmc.code import expansion_of
from ppl.backends.mcmc.gaussian.kernels.block import draw_gaussians
from ppl.backends.mcmc.sampling import Recipe, reduced, sampler_for
from ppl.backends.mcmc.settings import Settings
from ppl.backends.protocol import Request
from ppl.compiler.program import Variable
from ppl.distributions.family import MATRICES
from ppl.distributions.laws import Basic, Branch
from ppl.factors.conditionals import Focus, log_counts, summands
from ppl.factors.graph import FactorGraph
from ppl.factors.squares import jointly_gaussian
from ppl.ir.arrays import Array
from ppl.ir.reads import reads_of
from ppl.ir.terms import ZERO, Term, index, subterms, total


def need_for_gradients(graph: FactorGraph, request: Request) -> str | None:
    """Why the conditionals would be slow, if they would."""
    settings = Settings.of(request.options)
    return graph.remember(("need for gradients", settings.design), lambda: _need(graph, settings))


def _need(whole: FactorGraph, settings: Settings) -> str | None:
    graph = reduced(whole, settings)[0]
    nodes = [node for node in graph.latents if node.is_continuous]
    counts = {node: int(np.count_nonzero(graph.unknown(node.stored))) for node in nodes}
    if matrices := [node for node in nodes if node.support in MATRICES]:
        return f"{matrices[0]} is a matrix"
    if sum(counts.values()) < 2 or _has_jumps(graph, {node.stored for node in nodes}):
        return None
    gaussian = jointly_gaussian(graph, nodes)[0]
    others = [node for node in nodes if node not in gaussian]
    for node in others:
        if not has_statistics(graph, node):
            return f"the conditional of {node} has no few statistics"
        if counts[node] > 1 and node.support == "real" and _has_unknown_parents(graph, node):
            return f"{node} is a hierarchy that is not Gaussian given the rest"
        if counts[node] > 1 and _has_company(graph, node):
            return f"the elements of {node} are tied to each other, and are not jointly Gaussian"
    may_block = sum(counts[node] for node in gaussian) > 1 and not (settings.without or settings.steps)
    if may_block and all(
        step.kernel is not draw_gaussians for step in sampler_for(whole, Recipe("gibbs"), settings).steps
    ):
        return "the Gaussian unknowns are too densely tied to draw as one block"
    return None


def _has_jumps(graph: FactorGraph, arrays: set[Array]) -> bool:
    """Whether the model's own text compares or rounds a continuous unknown, which a gradient cannot see."""
    written = [factor.term for factor in graph.factors if not factor.owner and not factor.name]
    for law in (part for node in graph.program.nodes if node.law for part in node.law.parts()):
        written += [law.condition] if isinstance(law, Branch) else []
        written += [part for part in law.arguments if isinstance(part, Term)] if isinstance(law, Basic) else []
    parts = (part for term in written for part in subterms(term, lambda part: part.op != "require"))
    return any(part.op in ("lt", "le", "floor", "ceil") and not arrays.isdisjoint(part.arrays) for part in parts)


def _has_unknown_parents(graph: FactorGraph, node: Variable) -> bool:
    parents = graph.program.parents_of(node.stored)
    return any(other.is_continuous and other.stored in parents for other in graph.latents)


def has_statistics(graph: FactorGraph, node: Variable) -> bool:
    """Whether all that its children say of an element can be gathered once for each update."""
    array = node.stored
    for factor in graph.factors:
        if array in graph.sources(factor.term):
            return False
        if factor.owner is node and array not in factor.parents.arrays:
            continue
        terms = [term for term in summands(factor.term, array) if term.op != "require"]
        if node.support == "simplex":
            if log_counts(total(terms), array) is None:
                return False
            continue
        reads = reads_of(total(terms), lambda other: other is array)
        only = reads[0].load if len(reads) == 1 and not reads[0].loops else None
        focus = Focus(array, index("address") if node.axes else ZERO)
        if any(expansion_of(focus, term, only) is None for term in terms):
            return False
    return True


def _has_company(graph: FactorGraph, node: Variable) -> bool:
    """Whether a square adds one of its elements to another continuous unknown, as a regression does."""
    moving = {other.stored for other in graph.latents if other.is_continuous}
    for factor in graph.factors:
        for term in (
            summands(factor.term, node.stored) if factor.owner is not node and node.support != "simplex" else ()
        ):
            reads = reads_of(term, lambda other: other is node.stored) if term.op != "require" else []
            if any(read.loops for read in reads) or len(reads) > 1:
                return True
            locations = [array for array in term.arrays & moving if array.bounds[0] < 0]
            if node.support == "real" and len(locations) > 1 and reads and not reads[0].address.is_random:
                return True
    return False
