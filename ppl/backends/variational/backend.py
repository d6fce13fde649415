"""`variational`: independent factors, fitted by raising a lower bound on the evidence."""

from __future__ import annotations

from ppl.backends.protocol import Backend, Plan, Refusal, Request
from ppl.errors import counted, listing
from ppl.factors.graph import FactorGraph

_USUAL_SWEEPS, _CELL_COST = 200, 20


class Variational(Backend):
    options = ("max_iter", "tol", "warmup", "restarts", "batch_size")

    def plan(self, graph: FactorGraph, request: Request) -> Plan | Refusal:
        from ppl.backends.approximate import without_predictions
        from ppl.backends.variational.answer import MeanField
        from ppl.backends.variational.climbing import Climber, Settings
        from ppl.backends.variational.field import Field
        from ppl.backends.variational.sharding import sharded

        settings, field = Settings.of(request.options), Field(without_predictions(graph))
        field.keep(target.value.term for target in request.targets or ())
        climber = Climber(field, settings)

        def steps() -> list[str]:
            lines = [f"approximate: a lower bound is raised from {counted(climber.starts, 'start')}"]
            if batches := climber.batches:
                lines.append(f"first by passes through `{batches.plate}` in {batches.count:,} minibatches")
            lines += [
                f"{listing(block.nodes, 20) or 'labels that were summed out'}: {block.description}"
                for block in field.blocks
            ]
            return lines + [
                f"`{array.name}`: drawn afterwards where no evidence depends on it" for array in field.graph.dropped
            ]

        def run() -> MeanField:
            with sharded(field, request.workers):
                return MeanField(field, climber.run(request.seed), request.seed)

        return Plan(
            run,
            _USUAL_SWEEPS * _CELL_COST * climber.cells * climber.starts,
            steps,
        )


BACKEND = Variational()
