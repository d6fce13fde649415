"""`nuts`: all continuous unknowns together along Hamiltonian trajectories, and discrete ones as `gibbs` draws them."""

from ppl.backends.protocol import Backend, Plan, Refusal, Request
from ppl.factors.barren import without_barren
from ppl.factors.graph import FactorGraph

_OWN_OPTIONS = ("target_accept", "max_depth", "metric")


class Nuts(Backend):
    rank = 1
    options = ("chains", "warmup", "draws", "max_sweeps", "checkpoint", "steps", "without", *_OWN_OPTIONS)

    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        if not any(node.is_continuous for node in graph.latents):
            return Refusal("no unknown is continuous")
        from ppl.backends.mcmc.collapsed.rewrite import collapse_of
        from ppl.backends.mcmc.preference import need_for_gradients
        from ppl.backends.mcmc.sampling import Recipe, plan_sampler
        from ppl.backends.mcmc.settings import Settings

        is_free = request.is_auto and request.options.keys().isdisjoint(_OWN_OPTIONS)
        if is_free and collapse_of(graph, Settings.of(request.options), True):
            return Refusal("its labels are drawn more cheaply from tables of counts")
        pruned = without_barren(graph)
        if not is_free:
            return plan_sampler(pruned, request, Recipe("nuts"))
        reason = need_for_gradients(pruned, request)
        if reason is None:
            return Refusal("its unknowns can be drawn more cheaply from their conditionals")
        plan = plan_sampler(pruned, request, Recipe("nuts", "gibbs"))
        return (
            plan._replace(steps=lambda: [f"chosen because {reason}", *plan.steps()]) if isinstance(plan, Plan) else plan
        )


BACKEND = Nuts()
