"""A model with a vertex for each declaration and a box for each plate, read from its text."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ppl.compiler.outline import Entry, Outline
from ppl.ir import tree
from ppl.pictures import dot
from ppl.pictures.shading import Shading, share
from ppl.questions.asking import Compilations
from ppl.syntax.printer import print_expr

_INPUTS = {
    "data": "shape=plaintext, width=0, height=0",
    "param": 'shape=box, style="rounded,filled", fillcolor=white, width=0.4, height=0.32, margin="0.1,0.04"',
}


class Axis(NamedTuple):
    """A plate around a statement, with its index, or an axis that its distribution repeats over."""

    domain: tree.Expr
    counter: str | None = None

    @property
    def key(self) -> str:
        """Equal for plates over one domain, whatever their indices are called."""
        name = tree.head(self.domain)
        return name.name if name else print_expr(self.domain)

    def __str__(self) -> str:
        return f"{self.counter} in " * bool(self.counter) + print_expr(self.domain)


@dataclass
class Box:
    title: str = ""
    vertices: list[str] = field(default_factory=list)
    inner: dict[str, Box] = field(default_factory=dict)

    def at(self, axes: list[Axis]) -> Box:
        box = self
        for axis in axes:
            box = box.inner.setdefault(axis.key, Box())
            if axis.counter or not box.title:
                box.title = str(axis)
        return box

    def lines(self, name: str = "cluster") -> Iterator[str]:
        yield from self.vertices
        for at, box in enumerate(self.inner.values()):
            titles = [box.title]
            while not box.vertices and len(box.inner) == 1:
                (box,) = box.inner.values()
                titles.append(box.title)
            label = ", ".join(map(dot.text, titles))
            yield f"subgraph {name}_{at} {{"
            yield f'  label=<{label}>; labelloc=b; labeljust=r; style=rounded; color="#777777"; margin=10'
            yield from (f"  {line}" for line in box.lines(f"{name}_{at}"))
            yield "}"


def _around(plates: tuple[tree.Binder, ...]) -> list[Axis]:
    return [Axis(plate.domain, plate.index.name) for plate in plates]


class _Drawing:
    def __init__(self, compilations: Compilations, shading: Shading, with_factors: bool) -> None:
        self._outline, self._program = Outline(compilations.statements), compilations.plain.program
        self._shading, self._with_factors = shading, with_factors
        self._entries = {name: entry for name, entry in self._outline.entries.items() if entry.role != "domain"}
        self._ids = {name: f"v{at}" for at, name in enumerate(self._entries)}
        self.page, self.edges = Box(), list[str]()
        self._draw()

    def _reads(self, exprs: list[tree.Expr], plates: tuple[tree.Binder, ...]) -> dict[str, list[str]]:
        """Each variable in `exprs`, with those of its subscripts that step along a plate, such as `t - 1`."""
        found, indices = dict[str, list[str]](), {plate.index for plate in plates}
        for part in tree.walk(*exprs):
            name = tree.head(part)
            if name and name.name in self._entries and name not in indices:
                steps = found.setdefault(name.name, [])
                for at in part.indices if isinstance(part, tree.Subscript) else ():
                    if isinstance(at, tree.Binary) and at.left in indices and print_expr(at) not in steps:
                        steps.append(print_expr(at))
        return found

    def _axes(self, name: str, entry: Entry) -> list[Axis]:
        assert isinstance(entry.statement, tree.Declaration)
        own = entry.statement.subscripts[len(entry.plates) :]
        repeated = own[: max(0, len(own) - self._program.variables[name].rank)] if entry.role == "node" else ()
        return [*_around(entry.plates), *map(Axis, repeated)]

    def _join(self, tail: str, head: str, steps: list[str], is_directed: bool) -> None:
        marks = [f"label=< {dot.text(', '.join(steps))} >"] * bool(steps) + ["dir=none"] * (not is_directed)
        self.edges.append(f"{tail} -> {head}" + f" [{', '.join(marks)}]" * bool(marks))

    def _draw(self) -> None:
        reads = {name: self._reads(entry.body(), entry.plates) for name, entry in self._entries.items()}
        factors = [
            (self._reads([statement.potential], plates), plates)
            for statement, plates in self._outline.statements
            if isinstance(statement, tree.FactorStatement)
        ]
        # An input is drawn only if something drawn reads it, which leaves out mere sizes.
        shown = [name for name, entry in self._entries.items() if entry.role == "node"]
        shown += [name for name in self._entries if self._entries[name].role == "let" and self._is_random(name)]
        shown = list(dict.fromkeys([*shown, *(name for scope, _ in factors for name in scope)]))
        known = set(shown)
        for name in shown:
            shown += [parent for parent in reads[name] if parent not in known]
            known.update(reads[name])
        for name in filter(known.__contains__, self._entries):
            self._draw_variable(name, reads[name])
        for at, (scope, plates) in enumerate(factors):
            self.page.at(_around(plates)).vertices.append(f"f{at} [{dot.FACTOR}]")
            for name, steps in scope.items():
                self._join(self._ids[name], f"f{at}", steps, is_directed=False)
        dot.check_size(len(shown), len(self.edges))

    def _is_random(self, name: str) -> bool:
        return self._program.variables[name].value.term.is_random

    def _draw_variable(self, name: str, reads: dict[str, list[str]]) -> None:
        entry, own = self._entries[name], self._ids[name]
        box, label = self.page.at(self._axes(name, entry)), dot.text(name)
        if self._is_random(name):
            box.vertices.append(f"{own} [{dot.variable(label, share(self._shading, name), entry.role == 'let')}]")
        else:
            box.vertices.append(f"{own} [label=<{label}>, {_INPUTS.get(entry.role, _INPUTS['data'])}]")
        target = own
        if self._with_factors and self._is_random(name) and entry.body():
            target = f"{own}f"
            box.vertices.append(f"{target} [{dot.FACTOR}]")
            self._join(target, own, [], is_directed=False)
        for parent, steps in reads.items():
            self._join(self._ids[parent], target, steps, is_directed=target == own)


def plate_diagram(compilations: Compilations, shading: Shading, with_factors: bool = False) -> dot.Diagram:
    """`with_factors` gives each distribution a square of its own, as a factor graph does."""
    drawing = _Drawing(compilations, shading, with_factors)
    return dot.Diagram([*drawing.page.lines(), *drawing.edges])
