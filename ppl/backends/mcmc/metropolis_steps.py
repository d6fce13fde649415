"""The Metropolis-Hastings step for a node."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ppl.backends.mcmc import code
from ppl.backends.mcmc.kernels import frame, walks
from ppl.backends.mcmc.neighbours import Units
from ppl.backends.mcmc.steps import Field, Step, coordinate_range, step_for
from ppl.distributions.laws import Law, numeric
from ppl.errors import ModelError
from ppl.ir.formulas import or_impossible
from ppl.ir.terms import cast, load, substitute
from ppl.native.statements import OUT, Function

# With more values than this, or than the second for a count, a node takes a random walk among them instead.
_MOST_MEMBERS, _MOST_COUNTS = 256, 4
_USUAL_ONE_IN = 10


def metropolis_steps(units: Units, laws: Mapping[str, Law]) -> list[Step]:
    node, (low, high) = units.node, coordinate_range(units.graph, units.node)
    parts = list(units.parts())
    found = code.split(units, parts) if node.is_continuous else code.Split(units.focus(), [], parts)
    fields: dict[int, Field] = dict(zip((frame.PREPARE, frame.DENSITY), code.prepared_density(units, found)))
    make = partial(step_for, units, fields=fields, scratch=len(found.statistics) + 1, proposes_for=node.name, work=4)
    has_labels = node.domain is not None and node.domain.first is None
    if not node.is_continuous and (has_labels or high - low <= (_MOST_MEMBERS if node.domain else _MOST_COUNTS)):
        usual = make("proposals of another value", walks.propose_value, memory=walks.VISITS + int(high - low))
    else:
        usual = make("adaptive random walk", walks.random_walk, memory=walks.VISITS)
    if node.name not in laws:
        return [usual]
    given = make("the given proposal", walks.propose_custom, memory=walks.VISITS)
    given.fields[frame.EXTRA], given.fields[frame.SECOND_EXTRA] = _proposal_functions(units, laws[node.name])
    # No check could tell if the given proposal never reaches some of the node's values.
    usual.fields[frame.SELDOM], usual.proposes_for = _USUAL_ONE_IN, None
    usual.description += f", in one sweep of {_USUAL_ONE_IN}"
    return [given, usual]


def _proposal_functions(units: Units, law: Law) -> tuple[Function, Function]:
    """The log distribution function and the log density, at the value in `out`, given the state."""
    node = units.node
    is_usable = law.is_proper and not law.is_vector and not law.is_censored
    if not is_usable or units.is_row or law.is_discrete == node.is_continuous:
        kind = "continuous" if node.is_continuous else "discrete"
        raise ModelError(f"the proposal for {node} must be a proper {kind} distribution of one value")
    x, law = load(OUT), law if node.domain else numeric(law)
    if node.domain and not law.domain:
        if node.domain.first is None:
            raise ModelError(f"the proposal for {node} must be a distribution over `{node.domain}`")
        x = x + node.domain.first
    density = or_impossible(law.log_density(cast(x, "int") if law.is_discrete else x))
    terms = [substitute(term, units.positions()) for term in (law.log_tail(x, upper=False), density)]
    for array in (array for term in terms for array in term.arrays if array.is_random and array.is_derived):
        raise ModelError(f"the proposal for {node} cannot use the derived array `{array.name}`")
    return Function((), terms[0]), Function((), terms[1])
