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
        from ppl.backends.variational.answer import MeanField, SharedPart
        from ppl.backends.variational.climbing import Climber, Settings
        from ppl.backends.variational.field import Field

        settings, division = Settings.of(request.options), request.division
        field = Field(without_predictions(graph), apart=division.apart if division else ())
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
            if division:
                climber.divide(division)
            climb = climber.run(request.seed)
            if climber.spread and not climber.spread.division.is_whole:
                return SharedPart(climber.spread, climb, request.seed, request.targets or ())
            return MeanField(field, climb, request.seed)

        return Plan(
            run,
            _USUAL_SWEEPS * _CELL_COST * climber.cells * climber.starts,
            steps,
        )


BACKEND = Variational()
