"""The start and the transitions of a model's finite node that depends only on its last value."""

from __future__ import annotations

from typing import Any

import numpy as np

from ppl.compiler.program import Program, Variable
from ppl.data.derived import DRAW, Batch
from ppl.data.store import Store
from ppl.errors import DataError, Intractable, ModelError, did_you_mean, listing
from ppl.factors.timing import loads_in, time_axis
from ppl.ir.arrays import Axis, Fact, Members
from ppl.ir.evaluate import Points
from ppl.ir.operations import Numbers
from ppl.ir.terms import Term, apply, cast, const, index, rewrite, substitute, subterms
from ppl.questions.asking import Call, Compilations, Question

_BEFORE, _NOW = index("before"), index("now")
_MOST_STATES, _FAR = 5000, 1 << 40


def chain_in(compilations: Compilations, call: Call, name: str | None) -> tuple[Members, Numbers, Numbers]:
    """The states, the start and the matrix."""
    program = compilations.plain.program
    node, time = _node(program, name)
    (store, is_made_up), factor = _bound(compilations, call, node, time), program.factor_of[node.stored]
    assert node.domain is not None
    states, points = store.members(node.domain), store.instances(factor.axes)
    if len(states) > _MOST_STATES:
        raise Intractable(
            f"{node} has {len(states):,} states; the limit is {_MOST_STATES:,}", help="give a sparse matrix"
        )
    is_first, own = points.indices[time.over] == 0, node.stored.element
    if is_first.all():
        raise DataError(f"the data gives {node} no second step, so it has no transitions")
    later, wanted = points.select(~is_first), substitute(node.stored.address, {time.over: time.over - 1})
    for load in loads_in(factor.term, lambda array: array.is_random):
        if load.value is not node.stored:
            if any(
                store.hidden(array).any()
                for array in ([load.value] if not load.value.is_derived else program.factor_of)
            ):
                raise ModelError(
                    f"{node} is no Markov chain by itself, since it depends on `{load.value.name}`", node.span
                )
        elif load is not own and not (load.indices <= own.indices and (later(load.args[0]) == later(wanted)).all()):
            raise ModelError(f"{node} depends on more of its past than the last step", node.span)
    if any(not other.owner and node.stored in other.term.arrays for other in program.body.factors):
        raise ModelError(f"a factor reads {node}, so its own distribution does not give its transitions", node.span)

    def table(at: Points, last: int, what: str) -> Numbers:
        def rule(part: Term) -> Term | None:
            if part.op == "load" and part.value is node.stored:
                return cast(_NOW if part is own else _BEFORE, part.kind)
            return _settled(part, time.over, min(last, 1), last)

        term = rewrite(factor.term, rule)
        found = _only_table(store, term, at, len(states))
        if found is None or (is_made_up and last and time.over in term.indices):
            raise ModelError(f"{node} has no one {what} that holds throughout", node.span)
        return found

    return states, table(points.select(is_first), 0, "start")[0], table(later, _FAR, "matrix of transitions")


def _settled(test: Term, over: Term, first: int, last: int) -> Term | None:
    """The truth of a comparison such as `t < 1`, if it is the same for each step from `first` to `last`."""
    is_plain = all(
        part is over or part.op in ("add", "sub", "const", "real") for arg in test.args for part in subterms(arg)
    )
    if test.op not in ("lt", "le", "eq") or not is_plain:
        return None
    low, high = (substitute(test.args[0] - test.args[1], {over: const(step)}).value for step in (first, last))
    ends = {apply(test.op, gap, 0) for gap in (low, high)}
    return ends.pop() if len(ends) == 1 and (test.op != "eq" or low * high >= 0) else None


def _only_table(store: Store, term: Term, points: Points, size: int) -> Numbers | None:
    points = points.select(slice(0, 1)) if term.indices <= {_BEFORE, _NOW} else points
    read, found = Batch(store, 1).read, None
    for chunk in points.with_index(DRAW, np.zeros(len(points), dtype=np.int64)).chunks(size * size):
        tables = np.exp(chunk.reading(read).inside(_NOW, np.arange(size)).inside(_BEFORE, np.arange(size)).full(term))
        found = tables[..., :1] if found is None else found
        if not np.allclose(tables, found, rtol=1e-12, atol=0):
            return None
    return None if found is None else found[..., 0]


def _node(program: Program, name: str | None) -> tuple[Variable, Axis]:
    chains = {}
    for node in program.nodes:
        factor = program.factor_of.get(node.stored)
        found = factor and node.domain and time_axis([(factor.axes, factor.term)], {node.stored}.__contains__)
        if found:
            chains[node.name] = node, found[1]
    if name is None and len(chains) == 1:
        return next(iter(chains.values()))
    if not chains:
        raise ModelError("no node of the model takes values in a domain and depends on its own last value")
    if not isinstance(name, str) or name not in chains:
        message = "the model has several chains" if name is None else f"`{name}` is not a finite chain of the model"
        raise ModelError(message, help=did_you_mean(str(name), chains, f"name one as `node`: {listing(chains)}"))
    return chains[name]


def _bound(compilations: Compilations, call: Call, node: Variable, time: Axis) -> tuple[Store, bool]:
    """And whether its one short series is made up, since the data says nothing of that."""
    awaited, sizes = frozenset(compilations.plain.program.required), dict[str, Any]()
    try:
        return Question(compilations, call, True, awaited).graph.store, False
    except DataError as error:
        for axis in node.axes:
            if axis.size.op == "load" and isinstance(axis.size.value.source, Fact):
                sizes[axis.size.value.name] = np.full(
                    (1,) * len(axis.size.value.axes), 1 + 2 * (axis.over is time.over)
                )
        if not any(f"`{name}`" in error.message and error.message.startswith("nothing in") for name in sizes):
            raise
    call = Call([call.data, sizes], ignore_unknown=call.ignore_unknown)
    return Question(compilations, call, True, awaited).graph.store, True
