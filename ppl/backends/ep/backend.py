"""`ep`: each awkward factor is replaced by one that gives the same moments in the company of all the others."""

from __future__ import annotations

from ppl.backends.ep.settings import Settings
from ppl.backends.protocol import Backend, Plan, Refusal, Request
from ppl.factors.graph import FactorGraph


class ExpectationPropagation(Backend):
    options = ("damping", "max_iter", "tol")

    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        settings = Settings.of(request.options)
        if any(node.support == "simplex" for node in graph.latents):
            from ppl.backends.ep.admixture import plan_admixture

            return plan_admixture(graph, settings, request)
        from ppl.backends.ep.latent import plan_latent

        return plan_latent(graph, settings, request)


BACKEND = ExpectationPropagation()
