"""`mh`: Metropolis-Hastings, one element at a time."""

from collections.abc import Mapping
from functools import partial

from ppl.backends.mcmc.gibbs import Gibbs
from ppl.backends.protocol import Backend, Plan, Refusal, Request
from ppl.errors import ModelError, did_you_mean
from ppl.factors.graph import FactorGraph


class Metropolis(Backend):
    rank = 3
    options = (*(option for option in Gibbs.options if option not in ("max_memory", "steps", "checks")), "proposals")

    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        from ppl.backends.mcmc.collapsed.rewrite import collapse_of
        from ppl.backends.mcmc.metropolis_steps import metropolis_steps
        from ppl.backends.mcmc.sampling import Recipe, plan_sampler
        from ppl.backends.mcmc.settings import Settings

        # Listing the neighbours of every token would take far longer than sampling them from counts.
        is_free = request.is_auto and "proposals" not in request.options
        if is_free and (found := collapse_of(graph, Settings.of(request.options), True)) and found.tokens:
            return Refusal("its labels are drawn more cheaply from tables of counts")
        proposals, latents = request.options.get("proposals") or {}, {node.name: node for node in graph.latents}
        if not isinstance(proposals, Mapping) or not all(isinstance(text, str) for text in proposals.values()):
            raise ModelError("`proposals` maps names to distributions", help='as in {"x": "Normal(x, 0.5)"}')
        for name in proposals:
            if name not in latents:
                raise ModelError(
                    f"there is a proposal for `{name}`, which is not an unobserved node",
                    help=did_you_mean(str(name), latents),
                )
        laws = {name: request.law_for(latents[name], text) for name, text in proposals.items()}
        recipe = Recipe("mh", None, partial(metropolis_steps, laws=laws), tuple(proposals.items()))
        return plan_sampler(graph, request, recipe)


BACKEND = Metropolis()
