"""`ppl.topics.fit`."""

from __future__ import annotations

import os
from dataclasses import replace
from typing import Any

from ppl.arguments import whole
from ppl.data.corpora.binding import as_data, members_data, roles_for
from ppl.data.corpora.corpus import Corpus
from ppl.data.corpora.reading import read
from ppl.data.sources import Overrides
from ppl.errors import ModelError, within_limits
from ppl.model import Model, load
from ppl.questions.asking import Call
from ppl.results.summary import footer
from ppl.topics.lessons import lessons_of, run, unused_outcomes
from ppl.topics.mixture import topics_of
from ppl.topics.result import Topics


@within_limits
def fit(
    corpus: Any,
    model: Model | str | os.PathLike[str] = "lda",
    topics: int | None = None,
    data: Any = None,
    **options: Any,
) -> Topics:
    """The topics of a corpus, or of anything that `read` takes, under a model or a library model's name.

    `topics` is how many, `data` gives other inputs, and the options are those of `infer`. If the model has `param`s,
    `model.fit` estimates them first.
    """
    corpus = corpus if isinstance(corpus, Corpus) else read(corpus)
    model = model if isinstance(model, Model) else load(model)
    program = model.compilations.plain.program
    roles = roles_for(corpus, program)
    sources, domain = [as_data(corpus, program, roles), data], topics_of(program, roles)
    if topics is not None:
        sources.append(members_data(domain, range(whole("topics", topics)), program))
        if (known := domain.known_members) is not None and len(known) != topics:
            raise ModelError(f"the model fixes `{domain}` at {len(known):,} topics", help="leave out `topics`")
    call, notes, converged = Call.of(sources, options), [], True
    if any(variable.role == "param" for variable in program.variables.values()):
        estimate = model.fit(sources, call.seed, method=call.method, threads=call.threads)
        call = replace(call, data=[sources, Overrides(estimate.params)])
        notes, converged = [estimate.headline()], estimate.converged
    found = run(model, corpus, call)
    notes += [
        f"the corpus has no column `{name}`, so that node did not shape the topics" for name in unused_outcomes(found)
    ]
    modes, assignment = found.posterior.modes, found.assignment
    # One chain has no others to be compared with.
    stability = modes.stability.get(assignment) if modes and assignment and len(modes.log_joint) > 1 else None
    lessons, posterior = lessons_of(found, corpus, call.method), found.posterior
    notes, converged = [*notes, *footer(posterior)], converged and posterior.converged
    return Topics(model, corpus, lessons, found.tables, found.labels, notes, converged, stability, posterior)
