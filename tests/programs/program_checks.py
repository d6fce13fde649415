"""What must hold of a random program. As a script: `python program_checks.py SECONDS [SEED [KIND...]]`."""

import itertools
import json
import sys
import time
import traceback
from collections import Counter
from contextlib import suppress

import numpy as np
from program_oracle import log_joint, solve, up_to
from program_parts import Spelling
from program_writer import KINDS, Writer

import ppl

EXACT = ("enumerate", "eliminate", "junction-tree", "forward-backward", "linear-gaussian")
SAMPLERS = ("gibbs", "nuts", "mh")
SPELLINGS = {
    "reordered": Spelling(statements=True, labels=True, rows=True),
    "renamed": Spelling(names=True),
    "reworded": Spelling(wording=True),
}
REFUSALS = ppl.Intractable, ppl.NotConverged
# An oracle that is worth fewer cannot be trusted to know its own error.
FEWEST_DRAWS = 300


def as_text(value):
    return json.dumps(value, ensure_ascii=False)


def compare(posterior, program, truth, only=None):
    if posterior.exact and truth.draws > FEWEST_DRAWS:
        margin = truth.margin + 5.5 / np.sqrt(truth.draws)
        np.testing.assert_allclose(posterior.log_evidence, truth.log_evidence, atol=margin, err_msg="evidence")
    compare_marginals(posterior, program, truth, only)


def compare_marginals(posterior, program, truth, only=None):
    for (text, _, domain), expected in zip(program.asked, truth.answers, strict=True):
        if only not in (None, text) or truth.draws <= FEWEST_DRAWS:
            continue
        try:
            marginal = posterior[text]
        except ppl.Intractable:
            # An exact method gives a gap's mean and sd at most, unless it was a target.
            if domain or only or not posterior.exact or not text.startswith("atan"):
                raise
            continue
        if domain:
            chances = dict(zip(marginal.states, marginal.probs))
            found, spread = [chances.get(label, 0) for label in domain.labels], np.sqrt(abs(expected * (1 - expected)))
        else:
            found, expected, spread = [marginal.mean, marginal.sd], expected[:2], expected[1:]
        # A run that passed its checks has at least 400 effective draws.
        draws = np.inf if marginal.exact else np.clip(np.nan_to_num(marginal.ess_bulk), 400, 3000)
        error = 1 / draws + 1 / truth.draws
        margin = truth.margin + 5.5 * spread * np.sqrt(error) + 4 * error
        assert np.all(np.abs(found - expected) <= margin), f"{posterior.method}: {text} is {found}, not {expected}"


def compare_density(model, writer):
    nodes = [variable for variable in writer.variables if not variable.value]
    values = {variable.name: writer.as_data(variable, writer.truth) for variable in nodes}
    np.testing.assert_allclose(
        model.log_joint(writer.program.data | values), log_joint(writer, writer.truth), atol=1e-7
    )


def plan(model, program):
    """The methods that apply, and what the chosen sampler or smoother would do."""
    explanation = model.explain(**program.arguments, seed=0)
    able = {name for name, reason in explanation.passed_over.items() if "(cost " in reason} | {explanation.method}
    # Exact methods for finite unknowns are chosen by costs that may be all but equal.
    return able, [] if explanation.method in EXACT[:4] else [explanation.method, *sorted(explanation.steps)]


class Trial:
    """One program and its oracle. `tally` counts what answered and what refused."""

    def __init__(self, kind, seed, tally=None):
        self.kind, self.seed, self.tally = kind, seed, Counter() if tally is None else tally
        writer = Writer(kind, seed)
        self.writer, self.program, self.truth = writer, writer.program, solve(writer)
        self.model = ppl.parse(self.program.text)
        self.plan = plan(self.model, self.program)

    def answer(self, method, program=None, model=None, truth=None):
        program = program or self.program
        posterior = (model or self.model).infer(**program.arguments, method=method, seed=self.seed, threads=1)
        # Aligned labels have, by design, other marginals than the symmetric posterior.
        if not posterior.exact and "labels aligned" in str(posterior):
            self.tally["aligned, so not compared"] += 1
        else:
            compare(posterior, program, truth or self.truth)

    def auto(self):
        self.tally["programs"] += 1
        self.tally["programs with a rough oracle"] += int(self.truth.draws <= FEWEST_DRAWS)
        try:
            self.answer("auto")
        except REFUSALS:
            self.tally["refused by auto"] += 1
            raise

    def methods(self, methods, program=None, truth=None):
        for method in methods:
            explanation = self.model.explain(**(program or self.program).arguments, method=method)
            if not explanation.method:
                continue
            try:
                self.answer(method, program, truth=truth)
            except ppl.NotConverged:
                self.tally[f"{method} did not converge"] += 1
                continue
            except ppl.Intractable:
                # A method for finite unknowns gives nothing of a continuous gap whose parent is a gap.
                if self.kind != "gaussian" or method not in EXACT[:4]:
                    raise
                self.tally[f"{method} refused a gap"] += 1
                continue
            self.tally[method] += 1
            for word in ("Kalman", "collapsed", "chain", "summed"):
                self.tally[f"{method}, {word}"] += any(word in step for step in explanation.steps)

    def exact_methods(self):
        self.methods(EXACT)

    def samplers(self):
        self.methods(SAMPLERS)

    def most_probable(self):
        for (targets, expected), method in itertools.product(self.truth.summits.items(), ("auto", *EXACT[:4])):
            with suppress(*() if method == "auto" else REFUSALS):
                best = self.model.map(**self.program.arguments, targets=targets, method=method)
                np.testing.assert_allclose(best.log_joint, expected, atol=1e-8, err_msg=f"{method}: {targets}")
                self.tally["map"] += 1

    def density(self):
        if not self.writer.parameters:
            compare_density(self.model, self.writer)
            self.tally["log_joint"] += 1

    def summit(self):
        """With continuous unknowns, `map` gives the density at its values, which no small step raises."""
        writer = self.writer
        if self.kind not in ("gaussian", "hierarchy", "vectors") or writer.soft:
            return
        hidden = [key for key in writer.truth if key[0].law and key not in writer.seen and key not in writer.done]
        try:
            best = self.model.map(**self.program.arguments, targets=[key[0].name for key in hidden], seed=self.seed)
        except REFUSALS:
            self.tally["map refused"] += 1
            return
        values = writer.truth | {key: writer.found(best[key[0].name], key) for key in hidden}
        height = log_joint(writer, values, writer.done)
        # SciPy may differ on whether the very edge of a support is in it.
        if np.isfinite(height):
            np.testing.assert_allclose(best.log_joint, height, atol=1e-6, err_msg="map")
            free = [key for key in hidden if not key[0].domain and key[0].law.support != "count"]
            free = [key for key in free if not key[0].block or key[0].block.support in ("real", "ordered")]
            for key, step in itertools.product(free, (-1e-3, 1e-3)):
                assert log_joint(writer, values | {key: values[key] + step}, writer.done) < height + 1e-5, "no summit"
            self.tally["map, continuous"] += 1

    def in_words(self):
        """A query's conditions mean what the arguments do."""
        if not (self.truth.summits and self.truth.event):
            return
        data = dict(self.program.data)
        scalars = [key for key in self.writer.seen if not key[1] and not key[0].block and key[0].name in data]
        given = [f"{self.writer.written(key)} = {as_text(data.pop(key[0].name))}" for key in scalars]
        given += [f"do({name} = {as_text(value)})" for name, value in self.program.do.items()]
        given += [f"likelihood({name} = {weights})" for name, weights in self.program.likelihood.items()]
        model = ppl.parse(f"{self.program.text}\nquery P({self.truth.event[0]}{' | ' * bool(given)}{', '.join(given)})")
        np.testing.assert_allclose(model.query(model.queries[0], data), self.truth.event[1], atol=1e-8)
        self.tally["query"] += 1

    def filtering(self):
        writer = Writer(self.kind, self.seed)
        if not writer.is_plain or writer.parameters or (writer.depth == 1 and not writer.is_series):
            return
        # Reading ahead, or by a subscript from data, has no filtered meaning.
        if any(each.reach < 0 or each.domain is writer.outer for each in writer.variables):
            return
        with suppress(ppl.Intractable):
            posterior = self.model.infer(**self.program.arguments, filtered=True)
            for cut in (up_to(writer, step) for step in range(5)):
                compare_marginals(posterior, cut.program, solve(cut))
            self.tally["filtered"] += 1

    def narrow_questions(self):
        """One target lets a method prune the rest, and an event needs a joint."""
        if not self.program.asked:
            return
        text = self.program.asked[self.seed % len(self.program.asked)][0]
        options = self.program.arguments | {"seed": self.seed, "threads": 1}
        for method in ("auto", *EXACT):
            if method == "auto" or self.model.explain(**options, targets=[text], method=method).method:
                compare(self.model.infer(**options, targets=[text], method=method), self.program, self.truth, text)
            if self.truth.summits and self.truth.event:
                with suppress(*() if method == "auto" else REFUSALS):
                    found = self.model.query(f"P({self.truth.event[0]})", **options, method=method)
                    np.testing.assert_allclose(found, self.truth.event[1], atol=1e-8, err_msg=method)

    def other_evidence(self):
        """What one call keeps must not go stale. A tiny model also moves to compiled code after some calls."""
        is_exact = self.model.explain(**self.program.arguments).exact
        for evidence in (1, 2, 3, 0) if is_exact else (1,):
            writer = Writer(self.kind, self.seed, evidence=evidence)
            assert writer.program.text == self.program.text
            self.methods(EXACT if is_exact else ["auto"], writer.program, solve(writer))

    def weighting(self):
        self.methods(("rejection", "likelihood-weighting"))

    def printing(self):
        again = ppl.parse(self.model.to_pgm())
        assert again == self.model
        assert plan(again, self.program) == self.plan
        if self.model.explain(**self.program.arguments).exact:
            self.answer("auto", model=again)

    def spellings(self):
        expected = self.plan
        for name, spelling in SPELLINGS.items():
            program = Writer(self.kind, self.seed, spelling).program
            model = ppl.parse(program.text)
            found = plan(model, program)
            # Sampling every spelling would take most of the time.
            if expected[0] & set(EXACT) or name == list(SPELLINGS)[self.seed % 3]:
                self.answer("auto", program, model)
            # The steps name variables, in the order of the text.
            length = None if name == "reworded" else 1
            assert (found[0], found[1][:length]) == (expected[0], expected[1][:length]), f"{name}: {found} {expected}"


CHECKS = [Trial.density, Trial.auto, Trial.exact_methods, Trial.most_probable, Trial.summit, Trial.narrow_questions]
CHECKS += [Trial.in_words, Trial.printing]
CHECKS += [Trial.filtering, Trial.spellings, Trial.other_evidence, Trial.samplers, Trial.weighting]


def main(seconds, first_seed=0, *kinds):
    tally = Counter()
    for seed in itertools.count(int(first_seed)):
        for kind in kinds or KINDS:
            if time.process_time() > int(seconds):
                print(f"up to seed {seed}:", dict(sorted((+tally).items())))
                return tally["faults"] > 0
            trial = None
            for check in CHECKS:
                try:
                    check(trial := trial or Trial(kind, seed, tally))
                except Exception as error:
                    tally["faults"] += 1
                    print(f"{kind} {seed} {check.__name__}: {type(error).__name__}: {error}", flush=True)
                    if not isinstance(error, ppl.Error | AssertionError):
                        traceback.print_exc(-6)
                    break


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
