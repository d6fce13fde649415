"""The No-U-Turn sampler of Hoffman and Gelman (2014), with Betancourt's (2017) multinomial choice of a point.

Momenta are in whitened space. A move there is stretched along RANK directions, and then each coordinate is scaled.
"""

from __future__ import annotations

import math

from ppl.backends.mcmc.kernels.frame import ADAPTING, DENSITY, ENV, EXTRA, MEMORY, OWN, PREPARE, RNG, STATE, STOP
from ppl.native.kernel import Kernel
from ppl.native.pointers import Doubles, Ints, Words, call, doubles_at, helper, ints_at, shifted, words_at
from ppl.native.random import normal, uniform

# The step's memory starts with these. The averaging of the step size's log has taken TURNS, and aims at TARGET.
LOG_STEP, MEAN_LOG_STEP, CENTRE, SHORTFALL, TURNS, TARGET, DEEPEST, RANK = range(8)
# Whether the coordinates and gradient at hand are those of the state; the density there; rows written to the two logs.
IS_CURRENT, LOG_DENSITY, NOTED, LOGGED, HEADER = 8, 9, 10, 11, 16
# EXTRA: the coordinates' number and the room for one vector, whether no other step moves what they depend on, the rows
# of the window of draws, and where these arrays lie in the memory.
COUNT, WIDTH, IS_ALONE, WINDOW_ROWS, Q, BY_Q, LOG_SCALES, CENTRES, PRECISIONS, PULLS = range(10)
SCALES, STRETCHES, DIRECTIONS, WORK, WINDOW, LOG = range(10, 16)
# A row of the window has this many of those arrays, from Q on.
PARTS = 4
# A row of the log of transitions.
DIVERGING, DEPTH, LEAPS, ENERGY, ACCEPTANCE, STEP_SIZE, LOG_FIELDS = range(7)
LOG_ROWS, MOST_DEPTH, USUAL_LEAPS = 2048, 15, 16
# Vectors of the work. Each end has coordinates, a gradient and a momentum, and each choice the first two. Each level
# of the stack has a subtree's first and last momenta and their sum; the whole tree's are at level 0.
_CHOSEN, _OFFERED, _ENDS, _SPARE, _STACK = 0, 2, 4, 10, 11
VECTORS = _STACK + 3 * (MOST_DEPTH + 2)
_DIVERGENT = 1000.0


@helper
def _copy(into: Doubles, values: Doubles, count: int) -> None:
    for at in range(count):
        into[at] = values[at]


@helper
def _stretch(memory: Doubles, plan: Ints, vector: Doubles) -> None:
    count = plan[COUNT]
    for number in range(int(memory[RANK])):
        direction, along = shifted(memory, plan[DIRECTIONS] + number * plan[WIDTH]), 0.0
        for at in range(count):
            along += direction[at] * vector[at]
        along *= memory[plan[STRETCHES] + number]
        for at in range(count):
            vector[at] += along * direction[at]


@helper
def _evaluate(spec: Ints, chain: Ints, memory: Doubles, force: Doubles) -> float:
    """The log density at the coordinates in Q, with its whitened gradient in `force`."""
    plan = ints_at(spec[EXTRA])
    found = call(spec[DENSITY], doubles_at(chain[STATE]), ints_at(chain[ENV]), 1, memory)
    gradient, scales = shifted(memory, plan[BY_Q]), shifted(memory, plan[SCALES])
    for at in range(plan[COUNT]):
        force[at] = gradient[at] * scales[at]
    _stretch(memory, plan, force)
    return found if found < math.inf else -math.inf


@helper
def _leap(spec: Ints, chain: Ints, memory: Doubles, end: Doubles, leaf: Doubles, step: float) -> tuple[float, float]:
    """Moves an end of the tree, and makes `leaf` a subtree of that one point. Gives the log density and the energy."""
    plan = ints_at(spec[EXTRA])
    count, width, q, scales = plan[COUNT], plan[WIDTH], shifted(memory, plan[Q]), shifted(memory, plan[SCALES])
    force, momentum, move = shifted(end, width), shifted(end, 2 * width), shifted(memory, plan[WORK] + _SPARE * width)
    for at in range(count):
        momentum[at] += 0.5 * step * force[at]
        move[at] = step * momentum[at]
    _stretch(memory, plan, move)
    for at in range(count):
        q[at] = end[at] = end[at] + scales[at] * move[at]
    log_density, kinetic = _evaluate(spec, chain, memory, force), 0.0
    for at in range(count):
        own = momentum[at] + 0.5 * step * force[at]
        momentum[at] = leaf[at] = leaf[width + at] = leaf[2 * width + at] = own
        kinetic += own * own
    return log_density, 0.5 * kinetic - log_density


@helper
def _join(far: Doubles, near: Doubles, total: Doubles, later: Doubles, count: int, width: int) -> bool:
    """Adds the subtree `later` to one whose end `near` it follows. False if they turn back, also across their seam."""
    a = b = c = d = e = f = 0.0
    for at in range(count):
        first, last, more = later[at], later[width + at], later[2 * width + at]
        both, ahead, behind = total[at] + more, total[at] + first, more + near[at]
        a, b, c = a + both * far[at], b + both * last, c + ahead * far[at]
        d, e, f = d + ahead * first, e + behind * near[at], f + behind * last
        total[at], near[at] = both, last
    return min(a, b, c, d, e, f) > 0


@helper
def _transition(spec: Ints, chain: Ints, memory: Doubles, rng: Words, step: float, log: Doubles) -> None:
    plan = ints_at(spec[EXTRA])
    count, width, work = plan[COUNT], plan[WIDTH], shifted(memory, plan[WORK])
    chosen, offered, tree = (
        shifted(work, _CHOSEN * width),
        shifted(work, _OFFERED * width),
        shifted(work, _STACK * width),
    )
    start = -memory[LOG_DENSITY]
    for at in range(count):
        tree[at] = tree[width + at] = tree[2 * width + at] = normal(rng)
        start += 0.5 * tree[at] ** 2
    for side in range(2):
        _copy(shifted(work, (_ENDS + 3 * side) * width), chosen, 2 * width)
        _copy(shifted(work, (_ENDS + 3 * side + 2) * width), tree, count)
    # Weights are relative to the start's, or to a far greater one that has been met since.
    weight, least, depth, leaps, accepted, goes_on = 1.0, start, 0, 0, 0.0, True
    log[DIVERGING], log[ENERGY], log[STEP_SIZE] = 0.0, start, step
    while goes_on and depth < memory[DEEPEST]:
        side = int(uniform(rng) < 0.5)
        end, level, added = shifted(work, (_ENDS + 3 * side) * width), 0, 0.0
        offered_density = offered_energy = 0.0
        for leaf in range(1, (1 << depth) + 1):
            level, leaps = level + 1, leaps + 1
            density, energy = _leap(spec, chain, memory, end, shifted(tree, 3 * level * width), step if side else -step)
            if not energy - start < _DIVERGENT:
                log[DIVERGING], goes_on = 1.0, False
                break
            if energy < least - 100:
                weight, added, least = weight * math.exp(energy - least), added * math.exp(energy - least), energy
            own = math.exp(least - energy)
            accepted += min(1.0, own if least == start else math.exp(start - energy))
            added += own
            if uniform(rng) * added <= own:
                _copy(offered, end, 2 * width)
                offered_density, offered_energy = density, energy
            size, goes_on = 1, not chain[STOP]
            while goes_on and not leaf & size:
                level, size = level - 1, 2 * size
                earlier = shifted(tree, 3 * level * width)
                near, total, later = shifted(earlier, width), shifted(earlier, 2 * width), shifted(earlier, 3 * width)
                goes_on = _join(earlier, near, total, later, count, width)
            if not goes_on:
                break
        if goes_on:
            if uniform(rng) * weight < added:
                _copy(chosen, offered, 2 * width)
                memory[LOG_DENSITY], log[ENERGY] = offered_density, offered_energy
            weight, depth = weight + added, depth + 1
            far, near = shifted(tree, (1 - side) * width), shifted(tree, side * width)
            goes_on = _join(far, near, shifted(tree, 2 * width), shifted(tree, 3 * width), count, width)
    log[DEPTH], log[LEAPS], log[ACCEPTANCE] = depth, leaps, accepted / leaps


@helper
def _adapt_step(memory: Doubles, acceptance: float) -> None:
    """Nesterov's dual averaging."""
    turns = memory[TURNS] = memory[TURNS] + 1
    memory[SHORTFALL] += (memory[TARGET] - acceptance - memory[SHORTFALL]) / (turns + 10)
    memory[LOG_STEP] = min(memory[CENTRE] - memory[SHORTFALL] * math.sqrt(turns) / 0.1, 5.0)
    memory[MEAN_LOG_STEP] += (memory[LOG_STEP] - memory[MEAN_LOG_STEP]) * turns**-0.75


@Kernel
def nuts(spec: Ints, chain: Ints, first: int, last: int) -> float:
    """PREPARE finds the coordinates of the state. DENSITY sets the state from them, and with a unit of 1 goes on."""
    if first == last:
        return 0.0
    plan, memory, rng = ints_at(spec[EXTRA]), shifted(doubles_at(chain[MEMORY]), spec[OWN]), words_at(chain[RNG])
    state, env, count, width = doubles_at(chain[STATE]), ints_at(chain[ENV]), plan[COUNT], plan[WIDTH]
    q, chosen = shifted(memory, plan[Q]), shifted(memory, plan[WORK] + _CHOSEN * width)
    if not memory[IS_CURRENT]:
        call(spec[PREPARE], state, env, 0, memory)
        _copy(chosen, q, count)
        memory[LOG_DENSITY], memory[IS_CURRENT] = _evaluate(spec, chain, memory, shifted(chosen, width)), plan[IS_ALONE]
    log = shifted(memory, plan[LOG] + int(memory[LOGGED]) % LOG_ROWS * LOG_FIELDS)
    memory[LOGGED] += 1
    _transition(spec, chain, memory, rng, math.exp(memory[LOG_STEP]), log)
    _copy(q, chosen, count)
    call(spec[DENSITY], state, env, chain[ADAPTING] > 0, memory)
    if chain[ADAPTING]:
        _adapt_step(memory, log[ACCEPTANCE])
        row = shifted(memory, plan[WINDOW] + int(memory[NOTED]) % plan[WINDOW_ROWS] * PARTS * count)
        for part in range(PARTS):
            _copy(shifted(row, part * count), shifted(memory, plan[Q + part]), count)
        memory[NOTED] += 1
    return 0.0
