"""Forward filtering and backward sampling, as a step."""

from __future__ import annotations

import math

from ppl.backends.chains.kernels.blocks import DOUBT, DRAWS, FIELDS
from ppl.backends.mcmc.kernels.frame import ENV, EXTRA, MEMORY, OWN, PREPARE, RNG, SECOND_EXTRA, STATE
from ppl.native.kernel import Kernel
from ppl.native.pointers import Ints, call, doubles_at, ints_at, shifted, words_at
from ppl.native.random import uniform

# What `SECOND_EXTRA` lists. `EXTRA` has two jobs, of which the second is for log space.
FORWARD, FORWARD_IN_LOGS, DRAW, STEPS = range(4)


@Kernel
def draw_paths(spec: Ints, chain: Ints, first: int, last: int) -> float:
    state, work, rng = doubles_at(chain[STATE]), shifted(doubles_at(chain[MEMORY]), spec[OWN]), words_at(chain[RNG])
    job, plan = ints_at(spec[EXTRA]), ints_at(spec[SECOND_EXTRA])
    total = call(plan[FORWARD], state, job, 0, work)
    if math.isnan(total) or work[job[DOUBT]]:
        total, job = call(plan[FORWARD_IN_LOGS], state, job, 0, work), shifted(job, FIELDS)
    if math.isfinite(total):
        for step in range(plan[STEPS]):
            work[step - job[DRAWS]] = uniform(rng)
        call(plan[DRAW], state, job, 0, work)
        call(spec[PREPARE], state, ints_at(chain[ENV]), 0, work)
    return 0.0
