"""Ways for a plug-in to be wrong. Its entry points also name an `ABSENT` backend."""

from ppl.backends.protocol import Backend, Plan


class Silent(Backend):
    def plan(self, graph, request):
        return Plan(lambda: None, cost=0)


IMPOSTOR = object()
SILENT = Silent()
