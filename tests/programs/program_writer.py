"""Random programs over the language, with their data. A seed fixes the meaning, and a `Spelling` how it is written."""

import json
import math
from dataclasses import replace

import numpy as np
from program_expressions import Expressions
from program_families import Either, normal, scalar_law
from program_laws import Laws
from program_parts import (
    BOOL,
    Domain,
    Expression,
    Law,
    Parameter,
    Program,
    Spelling,
    Variable,
    counted,
    listed,
    pick,
    quoted,
)
from program_vectors import Vectors
from scipy import special, stats

KINDS = ("finite", "chain", "continuous", "continuous chain", "dirichlet", "gaussian", "hierarchy", "vectors")
# The oracle lists at most so many cases; or where it also integrates over many unknowns, so many for each point.
MOST_CASES, MOST_SAMPLED_CASES = 200_000, 32
ODD_NAMES = ["sd", "P", "θ", "blood pressure", "Normal", "exp", "a.b", "_", "mean", "名"]
PRIORS = {
    " ~ Normal(0.3, 1)": stats.norm(0.3, 1),
    " ~ Gamma(4, 3)": stats.gamma(4, scale=1 / 3),
    " ~ Uniform(-1, 2)": stats.uniform(-1, 3),
    " ~ Beta(2, 3)": stats.beta(2, 3),
    ": positive ~ Normal(0.5, 1)": stats.truncnorm(-0.5, np.inf, 0.5, 1),
    " ~ Truncated(Normal(0, 1), lower=-1, upper=2)": stats.truncnorm(-1, 2),
}


class RandomTable:
    """Dirichlet rows, each as the Beta shares of a broken stick. Gauss-Jacobi points suit polynomials in those."""

    def __init__(self, writer, given, own):
        self.name, self.given, self.own = writer.name("table"), given, own
        alpha = writer.rng.choice([0.7, 1.0, 2.0], len(own), replace=False)
        axes = ", ".join(domain.name for domain in (given, own) if domain)
        writer.lines.append(f"node {quoted(self.name)}[{axes}] ~ Dirichlet({listed(alpha, [own])})")
        for row in range(len(given) if given else 1):
            for at in range(len(own) - 1):
                points, weights = special.roots_jacobi(6, alpha[at + 1 :].sum() - 1, alpha[at] - 1)
                writer.parameters[self, (row, at)] = Parameter((points + 1) / 2, weights / weights.sum())
            subscripts = f"{given.literal(row)}, " if given else ""
            writer.program.asked.append((f"{quoted(self.name)}[{subscripts}{own.literal(0)}]", (self, (row, 0)), None))

    def row(self, world, row):
        left, chances = 1.0, []
        for at in range(len(self.own) - 1):
            chances.append(left * world[self, (row, at)])
            left = left - chances[-1]
        return [*chances, left]

    def law(self, expressions):
        if not self.given:
            return Law(f"Categorical({quoted(self.name)})", lambda world, _: self.row(world, 0))
        parent, _ = expressions.readable(lambda variable: variable.domain is self.given)

        def meaning(world, at):
            rows = [self.row(world, row) for row in range(len(self.given))]
            return [pick(column, parent(world, at)) for column in zip(*rows)]

        return parent and Law(f"Categorical({quoted(self.name)}[{parent}])", meaning)


class Writer:
    """Draws a world from the model as it declares it, so that the evidence is possible.

    Another number for `evidence` reveals other parts of that world, and leaves the text as it is.
    """

    def __init__(self, kind, seed, spelling=None, evidence=0):
        self.kind, self.spelling = kind, spelling or Spelling()
        self.rng, self.style = np.random.default_rng([KINDS.index(kind), seed]), np.random.default_rng(seed)
        self.program, self.lines, self.named = Program(), [], 0
        self.variables, self.factors, self.random_tables, self.parameters = [], [], [], {}
        self.blocks, self.truth, self.seen, self.done, self.soft = [], {}, {}, {}, {}
        # A sampled program has too many continuous unknowns for a grid, and a grid needs smooth functions.
        self.is_sampled, self.is_smooth = kind in ("hierarchy", "vectors"), "continuous" in kind
        # A plain program keeps to what the chain passes and collapsing take.
        self.is_plain = "chain" in kind or (kind in ("dirichlet", "gaussian") and self.rng.random() < 0.6)
        self.zeros = self.choose([0, 0, 0.3])
        self.declare_domains()
        self.declare_parameters()
        self.declare_variables()
        self.rng = np.random.default_rng([seed, evidence])
        self.observe()
        self.program.text = "\n".join(self.shuffled(self.lines, self.spelling.statements))

    def choose(self, options):
        return options[self.rng.integers(len(options))]

    def worded(self, *wordings):
        return wordings[self.style.integers(len(wordings)) if self.spelling.wording else 0]

    def shuffled(self, items, wanted):
        return [items[at] for at in self.style.permutation(len(items))] if wanted else list(items)

    def name(self, stem):
        self.named += 1
        if not self.spelling.names:
            return f"{stem}{self.named}"
        odd = ODD_NAMES[self.named % len(ODD_NAMES)]
        return odd if self.named < len(ODD_NAMES) and odd != "_" else f"{odd}{1000 - self.named}"

    def declare_domains(self):
        self.depth, self.is_series = self.choose([1, 2] if self.is_plain else [0, 1, 1, 2, 2]), self.rng.random() < 0.5
        self.is_series = self.depth == 1 if "chain" in self.kind else self.is_series
        count = int(self.rng.integers(1, 4)) + 2 * (self.depth == 1 and self.is_plain)
        rows = self.shuffled(range(count), self.spelling.rows and not self.is_series)
        self.outer = Domain("rows", rows, np.argsort(rows).tolist())
        self.lengths = self.rng.permutation([self.rng.integers(2, 5), *self.rng.integers(3, size=count - 1)]).tolist()
        if self.rng.random() < 0.5 or not self.depth:
            self.lines.append(f"domain rows = {count}")
        else:
            self.program.data["rows"] = count
        words = ["très haut", "<5", "None"] if self.spelling.names else ["red", "green", "blue"]
        size, low = self.choose([2, 2, 3]), self.choose([-1, 0, 1])
        labelled = Domain("Colour", words[:size], self.shuffled(range(size), self.spelling.labels))
        size = self.choose([2, 2, 3])
        ranged = Domain("Level", list(range(low, low + size)), list(range(size)), is_numeric=True)
        self.lines.append(f"domain Colour = {{{', '.join(map(labelled.literal, labelled.order))}}}")
        self.lines.append(f"domain Level = {low}..{low + size - 1}")
        self.vector_domains = [labelled, ranged]
        self.domains = [labelled, ranged] if self.kind == "dirichlet" else [BOOL, labelled, ranged]

    def declare_parameters(self):
        if self.kind == "dirichlet":
            a, b = self.domains = self.domains[:: self.choose([1, -1])]
            shapes = [(a, b), self.choose([(None, a), (a, a), (None, a)])]
            for given, own in shapes:
                if len(self.parameters) + (len(given) if given else 1) * (len(own) - 1) <= 4:
                    self.random_tables.append(RandomTable(self, given, own))
        for _ in range(self.choose([1, 1, 2]) if "continuous" in self.kind else 0):
            text, scores = self.choose(list(PRIORS)), np.linspace(-5.5, 5.5, 45)
            variable, weights = Variable(self.name("m"), 0), stats.norm.pdf(scores)
            self.parameters[variable, ()] = Parameter(PRIORS[text].ppf(special.ndtr(scores)), weights / weights.sum())
            self.variables.append(variable)
            self.lines.append(f"node {quoted(variable.name)}{text}")
            self.program.asked.append((quoted(variable.name), (variable, ()), None))
        self.truth |= {key: self.rng.choice(rule.points, p=rule.weights) for key, rule in self.parameters.items()}

    def plate_domain(self, indices):
        return f"steps[{indices[0]}]" if indices else "rows"

    @property
    def first_input(self):
        return next((variable for variable in self.variables if variable.is_input), None)

    def in_causal_order(self, variable):
        return self.elements(variable.depth)[:: -1 if variable.reach < 0 else 1]

    def elements(self, depth):
        rows = range(len(self.outer))
        if depth < 2:
            return [(row,) for row in rows] if depth else [()]
        return [(row, step) for row in rows for step in range(self.lengths[row])]

    def nested(self, depth, value):
        """What `value` gives for each element, as data."""
        if depth < 2:
            return [value((row,)) for row in self.outer.order] if depth else value(())
        return [[value((row, step)) for step in range(self.lengths[row])] for row in self.outer.order]

    def constant(self, name, table, domains):
        axes = f"[{', '.join(domain.name for domain in domains)}]" * bool(domains)
        values = listed(table, domains) if domains else float(table)
        role, is_inline = self.worded("data", "param"), self.worded(True, False) and self.outer not in domains
        prior = self.worded("", " ~ Normal(0, 1)  # for `fit` alone") if role == "param" else ""
        self.lines.append(f"{role} {quoted(name)}{axes}" + f" = {values}" * is_inline + prior)
        self.program.data |= {} if is_inline else {name: values}

    def state(self, depth, statement):
        opening = [
            "",
            "plate i in rows {",
            self.worded("plate i in rows, j in steps[i] {", "plate i in rows { plate j in steps[i] {"),
        ]
        start, end = self.worded(("{", "}"), ("<", "\n>"))
        self.lines.append(f"{opening[depth].replace('{', start)} {statement} {end * opening[depth].count('{')}".strip())

    def declare(self, role, variable, rest):
        self.state(variable.depth, f"{role} {self.scope(variable.depth).element(variable)}{rest}")
        self.add(variable)

    def add(self, variable):
        self.variables.append(variable)
        for at in self.in_causal_order(variable):
            self.truth[variable, at] = self.draw(variable, at)

    def draw(self, variable, at):
        if variable.value:
            return variable.value(self.truth, at) * 1
        if not variable.law:
            return self.rng.integers(len(variable.domain)) if variable.domain else round(self.rng.normal(), 2)
        given = variable.law.meaning(self.truth, at)
        if variable.law.family:
            value = variable.law.family(*given).ppf(self.rng.uniform(0.02, 0.98))
            value = int(value) if variable.law.support == "count" else float(value)
        else:
            value = self.rng.choice(len(given), p=np.array(given, dtype=float))
        if not (variable.is_output or variable.block) and self.rng.random() < 0.05:
            is_plain = variable.domain or variable.law.family is normal
            forced = self.rng.integers(len(variable.domain)) if variable.domain else 1.5
            value = self.done[variable, at] = forced if is_plain else value
        return value

    def scope(self, depth, previous=None):
        return Laws(self, ("i", "j")[:depth], previous)

    def declare_variables(self):
        for depth in range(1, self.depth + 1):
            # The deepest input also gives the lengths of the ragged rows.
            self.declare("data", Variable(self.name("u"), depth, is_input=True), "")
            if not self.is_plain or self.kind == "gaussian":
                domain = self.choose([self.outer, *self.domains])
                self.declare("data", Variable(self.name("g"), depth, domain, is_input=True), f": {domain.name}")
        if self.is_plain:
            self.node(self.depth, self.domains[0] if self.random_tables else None, "chain" in self.kind)
            makers = [self.choose([self.output, self.output, self.node, self.let]) for _ in range(self.rng.integers(2))]
            for make in makers:
                make(self.depth)
            self.node(self.depth, self.domains[1], False) if self.random_tables else self.output(self.depth)
            return
        if self.is_sampled:
            self.declare_hierarchy()
            return
        makers = [self.node] * 4 + [self.let, self.output] + [self.factor, self.site] * (self.kind == "finite")
        makers += [self.vector] * (self.kind != "dirichlet")
        for make in [self.node, *(self.choose(makers) for _ in range(self.rng.integers(2, 6))), self.output]:
            make(int(self.rng.integers(self.depth + 1)))

    def declare_hierarchy(self):
        """Each level is at least as deep in the plates as the one before."""
        main = self.vector if self.kind == "vectors" else self.latent
        others = [main, main, self.latent, self.node, self.node, self.let, self.output, self.penalty]
        makers = [main, *(self.choose(others) for _ in range(self.rng.integers(1, 4)))]
        for make, depth in zip(makers, np.sort(self.rng.integers(min(self.depth, 1) + 1, size=len(makers))).tolist()):
            make(depth)
        self.choose([self.output, self.outcome])(self.depth)

    def latent(self, depth):
        variable, laws = Variable(self.name("h"), depth), []
        support = self.choose(["real", "real", "positive", "positive", "unit", "count"])

        def make(scope):
            laws.append(scalar_law(scope, False, support))
            variable.law = law = laws[-1]
            return replace(law, meaning=lambda world, at: (True, *[law.family(*law.meaning(world, at))] * 2))

        text, meaning = self.recurrence(variable, make, support == "real" and self.rng.random() < 0.3)
        variable.law = Law(text, meaning, Either, support, any(law.is_heavy for law in laws))
        typed = f": {support}" if laws[0].needs_type else self.worded("", ": count" * (support == "count"))
        self.declare("node", variable, f"{typed} ~ {text}")

    def penalty(self, depth):
        """A factor on one continuous unknown. One that tied it to others could make it a field's coupling."""
        found = [each for each in self.variables if each.law and not each.domain and not each.is_output]
        variable = self.choose(found)
        value, depth = self.scope(variable.depth).element(variable), variable.depth
        least = round(min(self.truth[variable, at] for at in self.elements(depth)) - 0.3, 2)
        if self.rng.random() < 0.5:
            self.state(depth, f"factor {value} > {least}")
            self.factors.append((depth, lambda world, at: value(world, at) > least))
        else:
            self.state(depth, f"factor density(Logistic({least}, 1), {value})")
            self.factors.append((depth, lambda world, at: stats.logistic.pdf(value(world, at), least)))

    def vector(self, depth):
        makers = ["mv_normal"] + ["multinomial", "dirichlet", "wishart", "lkj"] * (self.kind != "gaussian")
        makers += ["mv_normal", "dirichlet", "ordered", "ordered"] * self.is_sampled
        is_output = not self.is_sampled and self.kind != "gaussian"
        getattr(Vectors(self, depth, is_output=is_output), self.choose(makers))()

    def outcome(self, depth):
        """A node that suits the last vector or matrix."""
        last = self.blocks[-1] if self.blocks else None
        own = last.axes[-1] if last and last.axes[-1] in self.vector_domains else None
        if not own or last.support == "ordered" or self.rng.random() < 0.2:
            self.node(depth, own or self.vector_domains[1])
            return
        vectors = Vectors(self, depth, own, is_output=True)
        self.choose([vectors.multinomial, vectors.dirichlet] if last.support == "simplex" else [vectors.mv_normal])()

    def node(self, depth, domain=None, is_chain=None):
        if is_chain is None or (not is_chain and self.is_plain and not self.random_tables):
            is_chain = self.rng.random() < (0.8 if self.kind == "gaussian" else 0.3)
        is_count = not domain and self.rng.random() < 0.2
        domain = domain or self.choose(self.domains + [self.outer] * (not self.is_plain))
        domain = counted(3) if is_count else domain
        variable = Variable(self.name("x"), depth, None if self.kind == "gaussian" else domain)

        def law(scope):
            if not variable.domain:
                return scalar_law(scope, False)
            return scope.count_law() if is_count else scope.finite_law(domain)

        is_table = variable.domain in self.domains and not (is_chain or self.is_plain) and self.rng.random() < 0.1
        variable.law = (is_table and self.table(variable)) or Law(
            *self.recurrence(variable, law, is_chain), None if variable.domain else normal
        )
        typed = f": {domain.name}" if variable.domain and not is_count else ""
        self.declare("node", variable, f"{typed} ~ {variable.law.text}")

    def table(self, variable):
        """A `Table`, whose numbers are in the data."""
        scope = self.scope(variable.depth)
        found = [each for each in self.variables if each.domain in self.domains and each.depth <= variable.depth]
        if not (found := [each for each in found if each.law]):
            return None
        parent = self.choose(found)
        value, table = scope.element(parent), scope.chances((len(parent.domain), len(variable.domain)))
        self.program.data[f"{variable.name} table"] = listed(table, [parent.domain, variable.domain])
        return Law(f"Table({value})", lambda world, at: list(np.moveaxis(table[value(world, at)], -1, 0)))

    def recurrence(self, variable, make, is_chain):
        """The text and meaning of what `make` gives. A chain has one for its start and one for the rest."""
        depth, start = variable.depth, make(self.scope(variable.depth))
        if not (is_chain and (depth == 2 or (depth == 1 and self.is_series))):
            return start.text, start.meaning
        reach = variable.reach = self.choose([1, 1, 1, 1, 2, -1])
        later, index = make(self.scope(depth, variable)), "ij"[depth - 1]
        test = {1: self.worded("first({})", "{} == 0"), 2: "{} < 2", -1: "last({})"}[reach].format(index)

        def meaning(world, at):
            length = self.lengths[at[0]] if depth == 2 else len(self.outer)
            return (later if 0 <= at[-1] - reach < length else start).meaning(world, at)

        forms = f"if {test} then {{0}} else {{1}}", f"if not {test} then {{1}} else {{0}}"
        return self.worded(*forms).format(start.text, later.text), meaning

    def output(self, depth):
        law = scalar_law(self.scope(depth), True)
        self.declare("node", Variable(self.name("y"), depth, law=law, is_output=True), f" ~ {law.text}")

    def let(self, depth):
        is_real = self.kind == "gaussian" or self.rng.random() < 0.4
        variable, make = Variable(self.name("v"), depth, None if is_real else BOOL), Expressions.real
        variable.value = Expression(
            *self.recurrence(variable, make if is_real else Expressions.test, self.rng.random() < 0.4)
        )
        self.declare("let", variable, f"{'' if is_real else ': bool'} = {variable.value}")

    def site(self, depth):
        domain = self.choose(self.domains)
        self.declare("node", Variable(self.name("s"), depth, domain), f": {domain.name}")
        self.factor(depth)

    def factor(self, depth):
        test, energy = self.scope(depth).test(), self.scope(depth).real()
        if self.rng.random() < 0.5 and all(test(self.truth, at) for at in self.elements(depth)):
            self.state(depth, f"factor {test}")
            self.factors.append((depth, test))
        else:
            self.state(depth, "factor " + self.worded(f"exp({energy})", f"1 / exp(-{energy})"))
            self.factors.append((depth, lambda world, at: np.exp(energy(world, at))))

    def observe(self):
        for variable in self.variables:
            is_free = (variable, ()) in self.parameters or (variable.value and not variable.domain)
            share = 1 if variable.is_input else 0 if is_free else self.choose([0, 0, 0.3, 0.7])
            if variable.is_output or ((self.is_plain or self.is_sampled) and variable.name == self.variables[-1].name):
                share = 1 if variable.law.must_be_seen else self.choose([0.7, 1])
            keys = [(variable, at) for at in self.elements(variable.depth) if (variable, at) not in self.done]
            if variable.block:
                first = next(iter(variable.block.parts.values()))
                if variable is not first and not (variable.block.has_gaps and self.rng.random() < 0.3):
                    keys, share = [key for key in keys if (first, key[1]) in self.seen], 1
            self.seen |= {key: self.truth[key] for key in keys if self.rng.random() < share}
        while math.prod(self.shape()) > (MOST_SAMPLED_CASES if self.is_sampled else MOST_CASES):
            key = self.choose(self.finite_unknowns())
            self.seen[key] = self.truth[key]
        for key in self.finite_unknowns():
            if key[0].domain in self.domains and self.rng.random() < 0.04:
                self.soft[key] = np.round(self.rng.uniform(0.1, 2, len(key[0].domain)), 2)
                self.program.likelihood[self.written(key)] = listed(self.soft[key], [key[0].domain])
        self.program.do = {self.written(key): self.label(key, self.done) for key in self.done}
        for variable in self.variables:
            keys = [(variable, at) for at in self.elements(variable.depth)]
            if (variable, ()) in self.seen and not variable.block and self.worded(False, True):
                self.lines.append(f"observe {quoted(variable.name)} = {json.dumps(self.label(keys[0], self.seen))}")
            elif any(key in self.seen for key in keys):
                self.program.data[variable.name] = self.as_data(variable, self.seen)
            # A sampler's estimate of any other output's sd is too rough to compare.
            is_light = not variable.is_output or (variable.law.family is normal and not variable.block)
            if (variable, ()) not in self.parameters and (is_light or self.is_sampled):
                form = "atan({})" if self.is_sampled and not variable.domain else "{}"
                hidden = [key for key in keys if key not in self.seen and key not in self.done]
                self.program.asked += [(form.format(self.written(key)), key, variable.domain) for key in hidden]

    def as_data(self, variable, values):
        def value(at):
            if not (block := variable.block):
                return self.label((variable, at), values)
            entries = np.empty([len(axis) for axis in block.axes], dtype=object)
            for place, part in block.parts.items():
                entries[place] = self.label((part, at), values)
            return listed(entries, block.axes)

        return self.nested(variable.depth, value)

    def finite_unknowns(self):
        nodes = [variable for variable in self.variables if variable.domain and not variable.value]
        keys = [(variable, at) for variable in nodes for at in self.elements(variable.depth)]
        return [key for key in keys if key not in self.seen and key not in self.done]

    def shape(self):
        sizes = [len(rule.points) for rule in self.parameters.values()]
        return sizes + [len(variable.domain) for variable, _ in self.finite_unknowns()]

    def label(self, key, values):
        if key not in values:
            return None
        return key[0].domain.labels[int(values[key])] if key[0].domain else np.asarray(values[key]).item()

    def found(self, values, key):
        """An element of a result, as a world holds it."""
        variable, at = key
        axes = variable.block.axes if variable.block else []
        own = [axis.order.index(place) for axis, place in zip(axes, variable.place)]
        for subscript in [*(self.outer.labels[row] for row in at[:1]), *at[1:], *own]:
            values = values[subscript]
        labels = variable.domain and (self.outer.labels if variable.domain is self.outer else variable.domain.labels)
        return labels.index(values) if labels else values

    def written(self, key):
        variable, at = key
        return variable.written([self.outer.labels[at[0]], *at[1:]] if at else [])
