"""Random distributions over a domain."""

import itertools
import math
import operator

import numpy as np
from program_expressions import Expressions, applied
from program_parts import BOOL, Expression, Law, counted
from scipy import special, stats


class Laws(Expressions):
    def failure(self):
        """A factor of a noisy-OR."""
        cause = self.test(1)
        text = self.worded(f"1 - 0.75 * {cause}", f"if {cause} then 0.25 else 1", f"0.25 ^ {cause}")
        return Expression(text, lambda world, at: 1 - 0.75 * cause(world, at))

    def chance(self):
        """A probability, and the arguments that give it."""
        if p := self.unknown("unit"):
            return p.text, p
        if self.may_reduce() and self.rng.random() < 0.15:
            off = self.reduction("prod", Laws.failure, operator.mul, 1.0)
            return f"1 - {off}", lambda world, at: 1 - off(world, at)
        if self.rng.random() < 0.5:
            value = self.lookup(lambda shape: self.chances([*shape, 2])[..., 0])
            return value.text, value
        logit = self.real()
        text = self.worded(f"logit={logit}", f"sigmoid({logit})", f"1 / (1 + exp(-{logit}))")
        return text, lambda world, at: special.expit(logit(world, at))

    def finite_law(self, domain, may_branch=True):
        kind = self.rng.integers(8)
        tables = [table for table in self.writer.random_tables if table.own is domain]
        if tables and self.rng.random() < 0.85 and (law := self.choose(tables).law(self)):
            return law
        if kind == 0 and may_branch:
            test, a, b = self.test(), self.finite_law(domain, False), self.finite_law(domain, False)

            def meaning(world, at):
                pairs = zip(a.meaning(world, at), b.meaning(world, at))
                return [np.where(test(world, at), yes, no) for yes, no in pairs]

            return Law(self.branch(test, a.text, b.text), meaning)
        if domain is BOOL:
            text, p = self.chance()
            return Law(f"Bernoulli({text})", lambda world, at: [1 - p(world, at), p(world, at)])
        if kind == 1:
            return Law(f"DiscreteUniform({domain.name})", lambda *_: [1 / len(domain)] * len(domain))
        has_cuts = any(each.support == "ordered" for each in self.writer.blocks)
        if (kind == 2 or has_cuts) and domain.name == "Level":
            return self.ordered_logistic(len(domain))
        chances = self.simplex(domain)
        return Law(f"Categorical({chances})", chances)

    def ordered_logistic(self, size):
        known = np.round(np.cumsum(self.rng.uniform(0.3, 1, size - 1)) - 1, 2).tolist()
        eta = self.real()
        cuts = self.whole(("ordered",), [counted(size - 1)]) or Expression(str(known), lambda *_: known)

        def meaning(world, at):
            below = [0, *(special.expit(cut - eta(world, at)) for cut in cuts(world, at)), 1]
            return [np.maximum(high - low, 0) for low, high in itertools.pairwise(below)]

        return Law(f"OrderedLogistic({eta}, {cuts})", meaning)

    def count_law(self):
        """Over 0, 1 and 2."""
        kind = self.rng.integers(6)
        if kind == 0:
            a, b = self.shape(), self.shape()
            return Law(
                f"BetaBinomial(2, {a}, {b})",
                lambda world, at: [stats.betabinom.pmf(k, 2, a(world, at), b(world, at)) for k in range(3)],
            )
        if kind == 1:
            rate = self.positive()

            def truncated(world, at):
                weights = [rate(world, at) ** k / math.factorial(k) for k in range(3)]
                return [weight / sum(weights) for weight in weights]

            return Law(f"Truncated(Poisson({rate}), upper=2)", truncated)
        if kind == 2 and (flag := self.readable(lambda each: each.domain is BOOL and each.law)[0]):
            least = applied("(if {} then 1 else 0)", np.int_, flag)
            return Law(
                f"DiscreteUniform({least}..2)",
                lambda world, at: [(k >= least(world, at)) / (3 - least(world, at)) for k in range(3)],
            )
        text, p = self.chance()

        def meaning(world, at):
            return [math.comb(2, k) * p(world, at) ** k * (1 - p(world, at)) ** (2 - k) for k in range(3)]

        return Law(f"Binomial(2, {text})", meaning)
