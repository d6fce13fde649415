"""Random expressions and distributions over the variables declared so far."""

import itertools
import math
import operator
from functools import reduce

import numpy as np
from program_parts import BOOL, Expression, Law, listed, pick, quoted
from scipy import special, stats


class Censored:
    """A normal whose values from 0.5 up are all recorded as 0.5."""

    def __init__(self, mean, sd):
        self.normal = stats.norm(mean, sd)

    def rvs(self, random_state):
        return min(self.normal.rvs(random_state=random_state), 0.5)

    def logpdf(self, value):
        return self.normal.logpdf(value) if value < 0.5 else self.normal.logsf(0.5)


OUTPUTS = {
    "Censored": Censored,
    "Truncated": lambda mean, sd: stats.truncnorm(-mean / sd, np.inf, mean, sd),
    "Normal": stats.norm,
    "Laplace": stats.laplace,
    "Logistic": stats.logistic,
    "LogNormal": lambda mean, sd: stats.lognorm(sd, scale=np.exp(mean)),
    "Poisson": lambda log_rate, _: stats.poisson(np.exp(log_rate)),
    "Gamma": lambda log_scale, shape: stats.gamma(shape, scale=np.exp(log_scale)),
}


class Expressions:
    """`rng` decides the meaning, and `style` the wording alone. `indices` name the enclosing plates' indices."""

    def __init__(self, writer, indices, previous=None):
        self.writer, self.indices, self.previous = writer, indices, previous
        self.rng, self.choose, self.worded = writer.rng, writer.choose, writer.worded

    def number(self, low=-1.0, high=1.0):
        return round(float(self.rng.uniform(low, high)), 2) or 0.5

    def readable(self, wanted):
        """An element of a variable that `wanted` accepts, with its domain."""
        depth, known = len(self.indices), [each for each in self.writer.variables if not each.is_output]
        if self.previous and self.rng.random() < 0.75:
            own = self.choose([self.previous] * 6 + [each for each in known if each.depth == depth])
            lag = self.choose([1, 2]) if self.previous.reach == 2 else self.previous.reach
            if wanted(own):
                text = f"{quoted(own.name)}[{', '.join(self.indices)} {'-' if lag > 0 else '+'} {abs(lag)}]"
                return Expression(text, lambda world, at: world[own, (*at[:-1], at[-1] - lag)]), own.domain
        pointers = [each for each in known if each.domain is self.writer.outer and each.depth <= depth]
        found = [each for each in known if wanted(each) and each.depth <= max(depth, bool(pointers))]
        if not found:
            return None, None
        variable = self.choose(found + [each for each in found if each.depth == depth and each.law] * 3)
        if variable.depth == 1 and pointers and (not depth or self.rng.random() < 0.4):
            pointer, rows = self.element(self.choose(pointers)), range(len(self.writer.outer))

            def meaning(world, at):
                return pick([world[variable, (row,)] for row in rows], pointer(world, at))

            return Expression(f"{quoted(variable.name)}[{pointer}]", meaning), variable.domain
        return self.element(variable), variable.domain

    def element(self, variable):
        subscripts = f"[{', '.join(self.indices[: variable.depth])}]" * (variable.depth > 0)
        return Expression(quoted(variable.name) + subscripts, lambda world, at: world[variable, at[: variable.depth]])

    def finite(self):
        return self.readable(lambda variable: variable.domain is not None)

    def branch(self, test, yes, no):
        return self.worded(
            f"(if {test} then {yes} else {no})",
            f"(if not {test} then {no} else {yes})",
            f"(match {test} {{ false -> {no}; true -> {yes} }})",
        )

    def reduction(self, name, make, combine, start):
        depth, writer = len(self.indices), self.writer
        index = f"k{depth}"
        body = make(Expressions(writer, (*self.indices, index)))

        def meaning(world, at):
            count = writer.lengths[at[0]] if depth else len(writer.outer)
            return reduce(combine, (body(world, (*at, each)) for each in range(count)), start)

        return Expression(f"{name}({index} in {writer.plate_domain(self.indices)}: {body})", meaning)

    def may_reduce(self):
        return len(self.indices) < self.writer.depth and not self.writer.is_plain

    def test(self, size=2):
        kind = self.rng.integers(8) if size and not self.writer.is_plain else 0
        if kind in (4, 5):
            a, b = self.test(size - 1), self.test(size - 1)
            word, combine = self.choose([("and", np.logical_and), ("or", np.logical_or), ("xor", np.logical_xor)])
            text = self.worded(f"({a} {word} {b})", f"({b} {word} {a})", f"(not not ({a} {word} {b}))")
            return Expression(text, lambda world, at: combine(a(world, at), b(world, at)))
        if kind == 6 and self.may_reduce():
            name, combine, start = self.choose([("any", np.logical_or, False), ("all", np.logical_and, True)])
            return self.reduction(name, lambda inner: inner.test(size - 1), combine, start)
        if kind == 7:
            a, b = self.integer(size), self.integer(0)
            sign, compare = self.choose([("<", operator.lt), (">=", operator.ge), ("==", operator.eq)])
            return Expression(f"({a} {sign} {b})", lambda world, at: compare(a(world, at), b(world, at)))
        value, domain = self.finite()
        if value is None:
            return Expression("true", lambda *_: True)
        position = self.rng.integers(len(domain))
        label = domain.literal(position)
        plain = [f"({'not ' * (not position)}{value})"] * (domain is BOOL)
        text = self.worded(*plain, f"({value} == {label})", f"({label} == {value})", f"(not {value} != {label})")
        return Expression(text, lambda world, at: np.equal(value(world, at), position))

    def integer(self, size):
        kind = self.rng.integers(5) if size else 0
        if kind == 1 and self.may_reduce():
            return self.reduction("sum", lambda inner: inner.integer(size - 1), operator.add, 0)
        if kind == 4 and (whole := self.whole_array(lambda each: each.domain and each.domain.is_numeric)):
            return whole
        if kind in (2, 3):
            a, b = self.integer(size - 1), self.integer(size - 1)
            form, combine = self.choose(
                [
                    ("({} + {})", operator.add),
                    ("({} * {})", operator.mul),
                    ("max({}, {})", np.maximum),
                    ("(abs({} - {}) % 2)", lambda a, b: abs(a - b) % 2),
                ]
            )
            text = self.worded(form.format(a, b), form.format(b, a))
            return Expression(text, lambda world, at: combine(a(world, at), b(world, at)))
        value, domain = self.readable(lambda variable: variable.domain is not None and variable.domain.is_numeric)
        if value is None:
            return Expression("1", lambda *_: 1)
        return Expression(value.text, lambda world, at: value(world, at) + int(domain.labels[0]))

    def whole_array(self, wanted, weights=None):
        """The sum of a variable of the outer plate, or its product with the input `weights`."""
        found = [each for each in self.writer.variables if each.depth == 1 and not each.is_output and wanted(each)]
        if not found or self.writer.is_plain:
            return None
        own, rows = self.choose(found), range(len(self.writer.outer))
        name, least = quoted(own.name), int(own.domain.labels[0]) if own.domain else 0
        wordings = f"sum({name})", f"sum(n in rows: {name}[n])"
        if weights:
            other = quoted(weights.name)
            wordings = f"({other} @ {name})", f"sum({other} * {name})", f"sum(n in rows: {other}[n] * {name}[n])"

        def meaning(world, _):
            return sum((world[own, (row,)] + least) * (world[weights, (row,)] if weights else 1) for row in rows)

        return Expression(self.worded(*wordings), meaning)

    def lookup(self, make, own=None):
        """A table by up to two finite parents, as an input or a `match`. Its meaning has `own` as the last axis."""
        parents = [pair for pair in (self.finite() for _ in range(self.choose([1, 1, 2]))) if pair[0]]
        parents = list({value.text: (value, domain) for value, domain in parents}.values())
        domains, last = [domain for _, domain in parents], [own] if own else []
        table = make([len(domain) for domain in domains + last])
        values = ", ".join(value.text for value, _ in parents)
        is_written = self.worded(*self.rng.permutation([False, True])) and self.writer.outer not in domains + last
        name = self.writer.name("table")
        if is_written and parents:
            rows = [
                ", ".join(domain.literal(each) for domain, each in zip(domains, case))
                + f" -> {listed(table[case], last) if own else table[case]}"
                for case in itertools.product(*(domain.order for domain in domains))
            ]
            text = f"(match {values} {{ {'; '.join(rows)} }})"
        else:
            self.writer.constant(name, table, domains + last)
            text = quoted(name) + f"[{values}]" * bool(parents)
        return Expression(text, lambda world, at: table[tuple(np.int_(value(world, at)) for value, _ in parents)])

    def real(self, size=2):
        """Affine in the continuous unknowns if the program is to be Gaussian."""
        kind, weight = self.rng.integers(8) if size else self.rng.integers(4), self.number()
        if kind in (4, 5):
            a, b = self.real(size - 1), self.real(size - 1)
            text = self.worded(f"({a} + {b})", f"({b} + {a})", f"({a} - -{b})")
            return Expression(text, lambda world, at: a(world, at) + b(world, at))
        if kind == 6:
            test, a, b = self.test(size - 1), self.real(size - 1), self.real(size - 1)
            return Expression(
                self.branch(test, a, b), lambda world, at: np.where(test(world, at), a(world, at), b(world, at))
            )
        if size and self.writer.kind != "gaussian" and self.rng.random() < 0.08:
            # The branch that is not taken has no number.
            a = self.real(0)
            text = self.branch(f"({a} > 0)", f"0.5 * {a} * sqrt({a})", "0")
            return Expression(text, lambda world, at: 0.5 * np.maximum(a(world, at), 0) ** 1.5)
        if kind == 7 and self.may_reduce():
            value = self.reduction("sum", lambda inner: inner.real(size - 1), operator.add, 0.0)
        elif kind == 7 and self.writer.kind != "gaussian":
            inner, (name, function) = self.real(size - 1), self.choose([("tanh", np.tanh), ("sin", np.sin)])
            value = Expression(f"{name}({inner})", lambda world, at: function(inner(world, at)))
        elif kind == 3 and self.writer.first_input and self.rng.random() < 0.3:
            value = self.whole_array(lambda each: not each.domain, self.writer.first_input)
        else:
            wants_table = kind == 0 or (kind == 1 and self.writer.kind != "gaussian")
            value = None if wants_table else self.readable(lambda variable: variable.domain is None)[0]
        if value is None and self.rng.random() < 0.7:
            return self.lookup(lambda shape: np.round(self.rng.normal(size=shape), 2))
        value = value or self.integer(1)
        text = self.worded(f"({weight} * {value})", f"({value} * {weight})", f"({value} * {2 * weight} / 2)")
        return Expression(text, lambda world, at: weight * value(world, at))

    def chances(self, shape):
        table = self.rng.gamma(1.5, size=shape) + 0.1
        table[(self.rng.random(shape) < self.writer.zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
        return table / table.sum(axis=-1, keepdims=True)

    def failure(self):
        """A factor of a noisy-OR."""
        cause = self.test(1)
        text = self.worded(f"1 - 0.75 * {cause}", f"if {cause} then 0.25 else 1", f"0.25 ^ {cause}")
        return Expression(text, lambda world, at: 1 - 0.75 * cause(world, at))

    def chance(self):
        """A probability, and the arguments that give it."""
        if self.may_reduce() and self.rng.random() < 0.15:
            off = self.reduction("prod", Expressions.failure, operator.mul, 1.0)
            return f"1 - {off}", lambda world, at: 1 - off(world, at)
        if self.rng.random() < 0.5:
            value = self.lookup(lambda shape: self.chances([*shape, 2])[..., 0])
            return value.text, value
        logit = self.real()
        text = self.worded(f"logit={logit}", f"sigmoid({logit})")
        return text, lambda world, at: special.expit(logit(world, at))

    def finite_law(self, domain, may_branch=True):
        kind, values = self.rng.integers(8), range(len(domain))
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
        if kind in (2, 3) and domain is not self.writer.outer:
            logits = [self.real(1) for _ in values]
            vector = f"[{', '.join(logits[each].text for each in domain.order)}]"

            def softmax(world, at):
                weights = [np.exp(logit(world, at)) for logit in logits]
                return [weight / sum(weights) for weight in weights]

            return Law(self.worded(f"Categorical(logits={vector})", f"Categorical(softmax({vector}))"), softmax)
        row = self.lookup(self.chances, domain)
        return Law(f"Categorical({row})", lambda world, at: list(np.moveaxis(row(world, at), -1, 0)))

    def binomial(self, n):
        text, p = self.chance()

        def meaning(world, at):
            return [math.comb(n, k) * p(world, at) ** k * (1 - p(world, at)) ** (n - k) for k in range(n + 1)]

        return Law(f"Binomial({n}, {text})", meaning)

    def output_law(self, name):
        centre, spread = self.real(), self.number(0.8, 2)
        if name in ("Normal", "LogNormal"):
            text = self.worded(str(spread), f"var={spread**2}", f"precision={spread**-2}")
            text = f"{centre}, {text}"
        elif name == "Poisson":
            text = self.worded(f"log_rate={centre}", f"exp({centre})")
        elif name == "Gamma":
            text = f"{spread}, " + self.worded(f"scale=exp({centre})", f"exp(-{centre})")
        elif name in ("Censored", "Truncated"):
            text = f"Normal({centre}, {spread}), {'upper=0.5' if name == 'Censored' else 'lower=0'}"
        else:
            text = f"{centre}, {spread}"
        return Law(f"{name}({text})", lambda world, at: (centre(world, at), spread), OUTPUTS[name])
