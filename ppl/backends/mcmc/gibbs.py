"""`gibbs`: each unknown drawn in turn given the rest."""

from ppl.backends.protocol import Backend, Plan, Refusal, Request
from ppl.factors.barren import without_barren
from ppl.factors.graph import FactorGraph


class Gibbs(Backend):
    rank = 2
    options = (
        "chains",
        "warmup",
        "draws",
        "max_sweeps",
        "checkpoint",
        "scan",
        "block",
        "max_memory",
        "steps",
        "without",
        "checks",
    )

    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        from ppl.backends.mcmc.collapsed.rewrite import collapse_of
        from ppl.backends.mcmc.sampling import Recipe, plan_for, plan_sampler, refusal_of
        from ppl.backends.mcmc.settings import Settings
        from ppl.backends.mcmc.tabled.choice import table_sampler

        settings = Settings.of(request.options)
        if collapse := collapse_of(graph, settings, request.is_auto):
            from ppl.backends.mcmc.collapsed.planning import plan_collapsed

            return refusal_of(collapse.graph, settings, Recipe("gibbs")) or plan_collapsed(collapse, request, settings)
        if not settings.steps and (found := table_sampler(graph, request, settings.block == "zeros")):
            return plan_for(*found, request)
        pruned = without_barren(graph)
        is_free = request.is_auto and request.options.keys().isdisjoint(("scan", "block"))
        may_change = is_free and any(node.is_continuous for node in pruned.latents)
        return plan_sampler(pruned, request, Recipe("gibbs", "nuts" if may_change else None))


BACKEND = Gibbs()
