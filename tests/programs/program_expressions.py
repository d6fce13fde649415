"""Random expressions over the variables declared so far."""

import itertools
import operator
from functools import reduce

import numpy as np
from program_families import plain_law, some_family
from program_functions import ROUGH, SMOOTH, SUMMARIES
from program_parts import BOOL, Expression, listed, pick, quoted
from scipy import special


def applied(form, function, inner):
    return Expression(form.format(inner), lambda world, at: function(inner(world, at)))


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
                text = own.written([*self.indices[:-1], f"{self.indices[-1]} {'-' if lag > 0 else '+'} {abs(lag)}"])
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

            return Expression(variable.written([pointer.text]), meaning), variable.domain
        return self.element(variable), variable.domain

    def element(self, variable):
        text = variable.written(self.indices[: variable.depth])
        return Expression(text, lambda world, at: world[variable, at[: variable.depth]])

    def whole(self, supports, axes):
        """The entries of a vector or matrix node, in a list. A finite variable picks among several."""
        found = [each for each in self.writer.blocks if each.support in supports and each.depth <= len(self.indices)]
        found = [each for each in found if each.axes[-len(axes) :] == axes]
        if not found or self.rng.random() < 0.1:
            return None
        block, places = self.choose(found), list(np.ndindex(*map(len, axes)))
        rows = list(np.ndindex(*map(len, block.axes[: -len(axes)])))
        row = self.member(block.axes[0]) if rows != [()] else None
        subscripts = ", ".join([*self.indices[: block.depth], *([row.text] if row else [])])

        def meaning(world, at):
            options = [[world[block.parts[each + place], at[: block.depth]] for each in rows] for place in places]
            return [pick(column, row(world, at)) if row else column[0] for column in options]

        return Expression(quoted(block.name) + f"[{subscripts}]" * bool(subscripts), meaning)

    def member(self, domain):
        value = None if self.writer.kind == "gaussian" else self.readable(lambda each: each.domain is domain)[0]
        position = self.rng.integers(len(domain))
        return value or Expression(domain.literal(position), lambda *_: position)

    def vector(self, domain, kind="real"):
        if kind == "real" and (found := self.whole(("real", "ordered"), [domain])):
            return found
        entries = [self.real(1) if kind == "real" else getattr(self, kind)() for _ in domain.order]
        text = f"[{', '.join(entries[each].text for each in domain.order)}]"
        return Expression(text, lambda world, at: [entry(world, at) for entry in entries])

    def softmax(self, domain):
        """As the argument of a distribution."""
        logits = self.vector(domain)

        def meaning(world, at):
            return list(special.softmax(np.broadcast_arrays(*logits(world, at)), axis=0))

        return Expression(self.worded(f"logits={logits}", f"softmax({logits})"), meaning)

    def simplex(self, domain):
        if found := self.whole(("simplex",), [domain]):
            return found
        kind = self.rng.integers(12)
        if kind < 4 and domain is not self.writer.outer:
            return self.softmax(domain)
        if kind == 4:
            name, moves = self.writer.name("table"), self.rng.dirichlet([2] * len(domain), len(domain))
            self.writer.constant(name, moves, [domain, domain])
            return Expression(f"stationary({quoted(name)})", lambda *_: list(np.linalg.matrix_power(moves, 4096)[0]))
        return applied("{}", lambda row: list(np.moveaxis(row, -1, 0)), self.lookup(self.chances, domain))

    def unknown(self, *supports):
        """A node as it stands, which is what conjugate pairs are made of."""
        if self.writer.is_sampled and self.rng.random() < 0.8:
            return self.readable(lambda each: each.law and each.law.family and each.law.support in supports)[0]
        return None

    def constant(self, low, high):
        value = self.number(low, high)
        return Expression(str(value), lambda *_: value)

    def positive(self):
        return self.unknown("positive", "unit") or applied("exp({} / 2)", lambda x: np.exp(x / 2), self.real(1))

    def spread(self):
        if self.writer.kind != "gaussian" and self.rng.random() < 0.15:
            return self.positive()
        return self.unknown("positive") or self.constant(0.8, 2)

    def shape(self):
        return (
            self.constant(0.8, 4) if self.rng.random() < 0.6 else applied("(1 + {})", lambda x: 1 + x, self.positive())
        )

    def unit(self):
        return self.unknown("unit") or applied("sigmoid({})", special.expit, self.real(1))

    def input_test(self):
        found = [each for each in self.writer.variables if each.is_input and not each.domain]
        found = [each for each in found if each.depth <= len(self.indices)]
        return applied("({} > 0)", lambda x: x > 0, self.element(found[-1]) if found else self.constant(-1, 1))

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
        body = make(type(self)(writer, (*self.indices, index)))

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
        if domain.name == "Colour" and self.rng.random() < 0.2:
            spelt = " or ".join(f"{value} == {domain.literal(each)}" for each in range(position + 1))
            text = f"({value} <= {label})" if domain.order == sorted(domain.order) else f"({spelt})"
            return Expression(text, lambda world, at: value(world, at) <= position)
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
            return Expression("(size(Level) - 1)", lambda *_: len(self.writer.vector_domains[1]) - 1)
        return Expression(value.text, lambda world, at: value(world, at) + int(domain.labels[0]))

    def whole_array(self, wanted, weights=None):
        """The sum of a variable of the outer plate, or its product with the input `weights`."""
        found = [each for each in self.writer.variables if each.depth == 1 and not each.is_output and wanted(each)]
        found = [each for each in found if not each.block]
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
            rows[-1] = self.worded(rows[-1], ", ".join("_" * len(parents)) + rows[-1][rows[-1].index(" ->") :])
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
        if kind == 7 and self.may_reduce() and self.rng.random() < 0.6:
            value = self.reduction("sum", lambda inner: inner.real(size - 1), operator.add, 0.0)
        elif kind == 7 and self.writer.kind != "gaussian":
            value = self.function(size - 1)
        elif kind == 2 and self.writer.blocks and (value := self.of_vector()):
            return value
        elif kind == 3 and self.writer.first_input and self.rng.random() < 0.3:
            value = self.whole_array(lambda each: not each.domain, self.writer.first_input)
        else:
            wants_table = kind == 0 or (kind == 1 and self.writer.kind != "gaussian")
            value = None if wants_table else self.readable(lambda variable: variable.domain is None)[0]
            is_heavy = value and any(each.law and each.law.is_heavy for each in self.writer.variables)
            value = applied("atan({})", np.arctan, value) if is_heavy and self.writer.is_sampled else value
        if value is None and self.rng.random() < 0.7:
            return self.lookup(lambda shape: np.round(self.rng.normal(size=shape), 2))
        value = value or self.integer(1)
        text = self.worded(f"({weight} * {value})", f"({value} * {weight})", f"({value} * {2 * weight} / 2)")
        return Expression(text, lambda world, at: weight * value(world, at))

    def function(self, size):
        kind, rows = self.rng.integers(6), range(len(self.writer.outer))
        if kind == 0:
            law = plain_law(self, some_family(self, may_have_wall=False))
            name, point = self.choose(["cdf", "density"]), 1 if law.support == "count" else 0.6

            def meaning(world, at):
                frozen = law.family(*law.meaning(world, at))
                return frozen.cdf(point) if name == "cdf" else np.exp(frozen.logpdf(point))

            return Expression(f"{name}({law.text}, {point})", meaning)
        if kind < 3 and self.may_reduce() and not self.indices and len(rows) > 1:
            name = self.choose(list(SUMMARIES)[: 2 if self.writer.is_smooth else None])
            body = Expressions(self.writer, ("k0",)).real(size)
            return Expression(
                f"{name}(k0 in rows: {body})",
                lambda world, _: SUMMARIES[name](np.broadcast_arrays(*(body(world, (row,)) for row in rows))),
            )
        form, function = self.choose(list((SMOOTH if self.writer.is_smooth else SMOOTH | ROUGH).items()))
        return applied(form, function, self.real(size))

    def of_vector(self):
        """An inner product, or the entry that a finite variable picks."""
        domain = self.choose(self.writer.blocks).axes[-1]
        supports = ("real",) if self.writer.kind == "gaussian" else ("real", "ordered", "simplex")
        if not (vector := self.whole(supports, [domain])):
            return None
        if self.rng.random() < 0.5:
            weights = np.round(self.rng.normal(size=len(domain)), 2)
            forms = "({} @ {})", "({1} @ {0})", "sum({} * {})"
            text = self.worded(*forms).format(listed(weights, [domain]), vector)
            return Expression(text, lambda world, at: sum(map(operator.mul, weights, vector(world, at))))
        member = self.member(domain)
        text = f"{vector.text[:-1]}, {member}]" if vector.text.endswith("]") else f"{vector}[{member}]"
        return Expression(text, lambda world, at: pick(vector(world, at), member(world, at)))

    def chances(self, shape):
        table = self.rng.gamma(1.5, size=shape) + 0.1
        table[(self.rng.random(shape) < self.writer.zeros) & (table < table.max(axis=-1, keepdims=True))] = 0
        return table / table.sum(axis=-1, keepdims=True)
