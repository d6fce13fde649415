"""`Model.draw`: a diagram of the kind asked for."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

from ppl.arguments import listed
from ppl.errors import DataError, ModelError
from ppl.pictures import dot, unrolled
from ppl.pictures.picture import check_kind
from ppl.pictures.plates import plate_diagram
from ppl.pictures.shading import shading
from ppl.questions.asking import Call, Compilations, Question
from ppl.results.posterior import Posterior
from ppl.structure.graph import Graph
from ppl.structure.view import View

KINDS = ("plates", "factors", "network")
_MOST_UNROLLED = 100


def draw(
    compilations: Compilations, call: Call, kind: str = "plates", observed: str | Iterable[str] = ()
) -> dot.Diagram:
    check_kind(kind, KINDS)
    names = list(map(str, listed(observed)))
    if kind == "network":
        if names:
            raise ModelError("a network shows a posterior, so it needs values in `data`, not names in `observed`")
        return network(compilations, call)
    for option in call.options:
        raise ModelError(f"`{option}` is no option of a `{kind}` diagram, which runs no inference")
    shades = shading(compilations, call, names)
    if kind == "factors":
        view = _view(compilations, call)
        has_arrays = any(variable.axes for variable in view.store.program.nodes)
        # Where the sizes are unknown or large, the plates stay.
        with suppress(DataError):
            if not has_arrays or unrolled.count_elements(view) <= _MOST_UNROLLED:
                return unrolled.factor_graph(view, shades)
    return plate_diagram(compilations, shades, with_factors=kind == "factors")


def network(compilations: Compilations, call: Call, posterior: Posterior | None = None) -> dot.Diagram:
    """`posterior` is the answer to `call` with no targets, if that is at hand."""
    view = _view(compilations, call)
    dot.check_size(unrolled.count_elements(view))
    return unrolled.network(view, posterior or Question(compilations, call).infer(None))


def _view(compilations: Compilations, call: Call) -> View:
    return Graph.of(compilations).with_data(call.data, call.ignore_unknown).view
