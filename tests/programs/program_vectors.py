"""Nodes whose values are vectors or matrices. Each entry is a variable, with its law given the entries before it."""

import itertools
from dataclasses import dataclass
from functools import partial

import numpy as np
from program_families import Frozen, normal
from program_parts import Block, Expression, Law, Variable, counted, listed, quoted
from scipy import special, stats


@dataclass
class Settled:
    """An entry that the others determine."""

    value: object

    def ppf(self, _):
        return self.value

    def logpdf(self, _):
        return 0.0


def schur(matrix, row, column, given):
    """An entry of a covariance matrix, given its first few variables."""
    if not given:
        return matrix(row, column)
    rest = partial(schur, matrix, given=given - 1)
    return rest(row, column) - rest(row, given - 1) * rest(column, given - 1) / rest(given - 1, given - 1)


def next_normal(means, covariance, before):
    """The mean and sd of a multivariate normal's next entry."""
    at = len(before)
    mean, rest = means[at], partial(schur, covariance)
    for each in range(at):
        surprise = before[each] - next_normal(means, covariance, before[:each])[0]
        mean = mean + rest(at, each, each) / rest(each, each, each) * surprise
    return mean, np.sqrt(rest(at, at, at))


class Vectors:
    """Declares one node. `own` is its last axis, and it repeats along `lead`, if there is one."""

    def __init__(self, writer, depth, own=None, is_output=False):
        self.writer, self.depth, self.is_output, self.scope = writer, depth, is_output, writer.scope(depth)
        self.own = own or writer.choose(writer.vector_domains)
        self.lead = writer.choose([None, None, None, *writer.vector_domains]) if not depth else None

    def declare(self, rest, support, laws, own=None, domain=None, has_gaps=False):
        """`laws` maps a place to its family and a function from `entry`, a world and subscripts to the arguments."""
        writer, lead, parts = self.writer, [self.lead] if self.lead else [], {}
        block = Block(writer.name("w"), self.depth, lead + (own or [self.own]), parts, support, has_gaps)

        def meaning(make, row, world, at):
            return make(lambda *place: world[parts[(*row, *place)], at], world, at)

        for row, (place, (family, make)) in itertools.product(np.ndindex(*map(len, lead)), laws.items()):
            law = Law("", partial(meaning, make, row), family, "real")
            parts[row + place] = Variable(block.name, self.depth, domain, law, None, self.is_output)
            parts[row + place].block, parts[row + place].place = block, row + place
        subscripts = [*self.scope.indices, *(axis.name for axis in block.axes)]
        writer.state(self.depth, f"node {quoted(block.name)}[{', '.join(subscripts)}]{rest}")
        for part in parts.values():
            writer.add(part)
        writer.blocks += [] if self.is_output else [block]
        return block

    def mv_normal(self):
        mean, (text, covariance) = self.scope.vector(self.own), self.covariance()

        def arguments(place, entry, world, at):
            return next_normal(mean(world, at), covariance(world, at), [entry(each) for each in range(place)])

        laws = {(place,): (normal, partial(arguments, place)) for place in range(len(self.own))}
        has_gaps = self.writer.kind == "gaussian" or self.writer.is_sampled
        self.declare(f" ~ MvNormal({mean}, {text})", "real", laws, has_gaps=has_gaps)

    def known_matrix(self):
        root = np.round(self.writer.rng.normal(size=(len(self.own), len(self.own))) / 2, 1)
        return root @ root.T + np.eye(len(root)) / 2

    def covariance(self):
        """Its argument's text, and a function from a world and subscripts to a function from places to entries."""
        own, worded = self.own, self.writer.worded
        matrix = self.scope.whole(("covariance", "correlation"), [own, own])
        if not matrix:
            known, scale = self.known_matrix(), self.scope.spread()
            written = np.array(listed(known, [own, own]))
            text = worded(f"{scale}^2 * {written.tolist()}", f"chol={scale} * {np.linalg.cholesky(written).tolist()}")
            # NUTS whitens by a covariance but not by a precision, so that is no mere wording.
            if self.writer.rng.random() < 0.3:
                text = f"precision={np.linalg.inv(written).tolist()} / {scale}^2"
            return text, lambda world, at: lambda row, column: scale(world, at) ** 2 * known[row, column]
        kind, size = self.writer.rng.integers(3), len(own)

        def entries(world, at):
            values = np.stack(np.broadcast_arrays(*matrix(world, at)), axis=-1)
            values = values.reshape(*values.shape[:-1], size, size)
            values = np.linalg.inv(values) if kind == 0 else values
            return lambda row, column: values[..., row, column]

        if kind < 2:
            return f"precision={matrix}" if kind == 0 else worded(matrix.text, f"transpose({matrix})"), entries
        scales = self.scope.vector(own, "positive")

        def scaled(world, at):
            by, entry = scales(world, at), entries(world, at)
            return lambda row, column: by[row] * entry(row, column) * by[column]

        forms = "diag({0}) @ {1} @ diag({0})", "chol=diag({0}) @ cholesky({1})"
        return self.writer.choose(forms).format(scales, matrix), scaled

    def dirichlet(self):
        """The shares of a broken stick."""
        alpha, last = self.scope.vector(self.own, "shape"), len(self.own) - 1
        if base := self.scope.whole(("simplex",), [self.own]):
            alpha = Expression(f"1 + 4 * {base}", lambda world, at: [1 + 4 * each for each in base(world, at)])

        def arguments(place, entry, world, at):
            weights, left = alpha(world, at), 1 - sum(map(entry, range(place)))
            return [left] if place == last else (weights[place], sum(weights[place + 1 :]), left)

        def share(a, b, left):
            return Frozen(stats.beta, a, b, scale=left)

        laws = {(place,): (Settled if place == last else share, partial(arguments, place)) for place in range(last + 1)}
        self.declare(f" ~ Dirichlet({alpha})", "simplex", laws)

    def multinomial(self):
        """Each count is binomial in what is left."""
        n, chances = self.writer.choose([1, 2, 3]), self.scope.simplex(self.own)

        def masses(place, entry, world, at):
            p, left = chances(world, at), n - sum(map(entry, range(place)))
            rest = sum(p[place:])
            share = np.where(rest > 0, p[place] / np.where(rest > 0, rest, 1), 1)
            return [special.comb(left, k) * share**k * (1 - share) ** np.maximum(left - k, 0) for k in range(n + 1)]

        laws = {(place,): (None, partial(masses, place)) for place in range(len(self.own))}
        self.is_output = False
        self.declare(f" ~ Multinomial({n}, {chances})", "count", laws, domain=counted(n + 1), has_gaps=True)

    def wishart(self):
        """Column by column, what the earlier columns leave is Wishart again, with one degree of freedom fewer."""
        size, known, factor = len(self.own), self.known_matrix() / 4, self.scope.spread()
        df = size + self.writer.choose([1, 2.5, 4])

        def arguments(row, column, entry, world, at):
            scale = partial(schur, lambda *place: factor(world, at) * known[place], given=column)
            explained = -schur(lambda *place: 0 if place == (row, column) else entry(*place), row, column, column)
            if row == column:
                return df - column, explained, scale(column, column)
            top, below = schur(entry, column, column, column), range(column + 1, size)

            def spread(a, b):
                return top * schur(lambda *place: factor(world, at) * known[place], below[a], below[b], column + 1)

            means = [top * scale(each, column) / scale(column, column) for each in below]
            before = [schur(entry, each, column, column) for each in range(column + 1, row)]
            mean, sd = next_normal(means, spread, before)
            return explained + mean, sd

        def diagonal(df, least, scale):
            return Frozen(stats.chi2, df, loc=least, scale=scale)

        text = f" ~ Wishart({df}, {factor} * {listed(known, [self.own] * 2)})"
        self.symmetric(self.writer.worded(text, ": covariance" + text), "covariance", diagonal, normal, arguments)

    def lkj(self):
        """The partial correlations given the earlier columns are independent, and Beta on (-1, 1)."""
        size, eta = len(self.own), self.scope.shape()

        def arguments(row, column, entry, world, at):
            if row == column:
                return [1.0]

            def known(a, b):
                return 1.0 if a == b else 0 if (a, b) == (row, column) else entry(a, b)

            reach = np.sqrt(schur(known, row, row, column) * schur(known, column, column, column))
            return eta(world, at) + (size - 2 - column) / 2, -schur(known, row, column, column), reach

        def correlation(shape, centre, reach):
            return Frozen(stats.beta, shape, shape, loc=centre - reach, scale=2 * reach)

        self.symmetric(f" ~ LKJ({eta})", "correlation", Settled, correlation, arguments)

    def symmetric(self, rest, support, diagonal, below, arguments):
        laws = {}
        for column, row in itertools.combinations_with_replacement(range(len(self.own)), 2):
            laws[row, column] = diagonal if row == column else below, partial(arguments, row, column)
            laws.setdefault((column, row), (Settled, lambda entry, *_, place=(row, column): [entry(*place)]))
        self.declare(rest, support, laws, [self.own] * 2)

    def ordered(self):
        """Independent entries, and a constraint. They serve as a mixture's means, or as cuts."""
        level = self.writer.vector_domains[1]
        self.own, self.lead = self.writer.choose([level, counted(2)]), None
        centre = self.scope.real(1)
        name, family = self.writer.choose([("Normal", stats.norm), ("Logistic", stats.logistic)])
        law = lambda mean: Frozen(family, loc=mean, scale=1.5), lambda _, world, at: [centre(world, at)]
        block = self.declare(
            f": ordered ~ {name}({centre}, 1.5)", "ordered", dict.fromkeys(np.ndindex(len(self.own)), law)
        )
        parts, truth = list(block.parts.values()), self.writer.truth
        for at in self.writer.elements(self.depth):
            truth |= zip([(part, at) for part in parts], sorted(truth[part, at] for part in parts))
        block.has_gaps = True
        for low, high in itertools.pairwise(parts):
            self.writer.factors.append((self.depth, lambda world, at, a=low, b=high: world[a, at] < world[b, at]))
