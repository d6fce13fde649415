"""What is observed, as far as the data goes. A diagram needs no more data than it is given."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from ppl.errors import DataError, ModelError, did_you_mean
from ppl.ir import tree
from ppl.ir.operations import Numbers
from ppl.questions.asking import Call, Compilations, Question
from ppl.structure.inputs import check_inputs, open_store

# For each variable with evidence: a mask of its elements, or a share for all of them.
Shading = dict[str, Numbers]
_WHOLLY, _PARTLY = np.array(1.0), np.array(0.5)


def shading(compilations: Compilations, call: Call, observed: Iterable[str] = ()) -> Shading:
    """`observed` names variables to shade although there is no data for them."""
    program, found = compilations.plain.program, Shading()
    for statement, plates in tree.flatten(compilations.statements):
        if isinstance(statement, tree.Observe) and (name := tree.head(statement.target)):
            subscripts = statement.target.indices if isinstance(statement.target, tree.Subscript) else ()
            found[name.name] = _WHOLLY if set(subscripts) <= {plate.index for plate in plates} else _PARTLY
    if call.data is not None or found:
        store = open_store(program, call.data, call.ignore_unknown)
        check_inputs(store)
        found |= dict.fromkeys(store.entries, _WHOLLY)
        with suppress(DataError):
            bound = Question(compilations, call, may_be_impossible=True).graph.store
            found |= {node.name: ~bound.hidden(node.stored) for node in bound.program.nodes}
    for key in observed:
        if key not in program.variables:
            raise ModelError(f"unknown name `{key}`", help=did_you_mean(str(key), program.variables))
        found[key] = _WHOLLY
    return found


def share(found: Shading, name: str, element: int | None = None) -> float:
    mask = found.get(name, np.zeros(0))
    if not mask.size:
        return 0
    return float(mask[element] if mask.ndim and element is not None else mask.mean())
