"""A model's graph under some data, with its vertices found by name and named again."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ppl.arguments import listed
from ppl.compiler.program import Fragment, Tensor, Variable
from ppl.errors import DataError, ModelError, did_you_mean, listing
from ppl.factors.checks import verify
from ppl.ir import tree
from ppl.questions.asking import Compilations
from ppl.results.arranging import element_names
from ppl.structure.inputs import check_inputs, open_store
from ppl.structure.recipes import Recipes, is_random
from ppl.structure.unrolling import Layout, Written, by_array, by_element
from ppl.syntax.parser import parse_event

_TOKEN = re.compile(r'`[^`]*`|"(?:\\.|[^"\\])*"|.', re.DOTALL)
NEEDS_DATA = "give the data, with `data=` or `--data`; only its sizes and subscripts are used"


class Mention(NamedTuple):
    """A variable as a question wrote it. With `addresses`, only those elements."""

    text: str
    variable: Variable
    addresses: Tensor | None = None
    fragment: Fragment | None = None
    # Its leading subscripts, as far as they are plain numbers or labels.
    labels: tuple[object, ...] = ()


def _split(text: str) -> list[str]:
    """At the commas that are outside brackets and quotes."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "(")) - (token in ("]", ")"))
        if token == "," and not depth:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


class View:
    def __init__(self, compilations: Compilations, written: Written, data: Any, ignore_unknown: bool) -> None:
        self.compilations, self.written = compilations, written
        self._data, self._ignore_unknown = data, ignore_unknown
        # `kept` is for the program that keeps its `let`s apart.
        self.store = self.kept = open_store(compilations.plain.program, data, ignore_unknown)
        check_inputs(self.store)
        variables = self.store.program.variables
        if lets := [name for name, variable in variables.items() if variable.role == "let" and is_random(variable)]:
            self.kept = open_store(compilations.forcing(lets).program, data, ignore_unknown)
        self.recipes = Recipes(self.kept.program, self.store)

    def adding(self, data: Any) -> View:
        return View(self.compilations, self.written, [self._data, data], self._ignore_unknown)

    @cached_property
    def _unrolled(self) -> Layout | DataError:
        try:
            return by_element(self.recipes, self.written, self.kept)
        except DataError as missing:
            return missing

    @property
    def is_unrolled(self) -> bool:
        return isinstance(self._unrolled, Layout)

    @property
    def elements(self) -> Layout:
        if isinstance(self._unrolled, DataError):
            raise self.needs_data()
        return self._unrolled

    @cached_property
    def arrays(self) -> Layout:
        return by_array(self.recipes, self.written)

    @property
    def finest(self) -> Layout:
        return self.elements if self.is_unrolled else self.arrays

    def needs_data(self) -> DataError:
        if isinstance(self._unrolled, DataError):
            return DataError(
                f"the answer depends on the data: {self._unrolled.message}", self._unrolled.span, NEEDS_DATA
            )
        message = "the answer depends on the data, which decides whether a distribution suits all its parents' values"
        return DataError(message, help="give the inputs, with `data=` or `--data`")

    def mentions(self, names: object, may_be_inputs: bool = False) -> list[Mention]:
        """Those that are random. Whatever is fixed is always known."""
        variables = self.store.program.variables
        found: list[Mention] = []
        for text in listed(names):
            if not isinstance(text, str):
                raise ModelError(f"expected a name in a string, not {text!r}")
            found += map(self._mention, [text] if text in variables else _split(text))
        for each in found:
            if each.variable.role in ("data", "param") and not may_be_inputs:
                raise ModelError(
                    f"{each.variable} is an input, so it is not in the graph", help="name a node or a `let`"
                )
        return [each for each in found if is_random(each.variable)]

    def _mention(self, text: str) -> Mention:
        variables = self.store.program.variables
        if text in variables:
            return Mention(text, variables[text])
        if not text.endswith(("]", "`")):
            cure = did_you_mean(text, variables, f"the model has {listing(variables) or 'no variables'}")
            raise ModelError(f"unknown name `{text}`", help=cure)
        variable, addresses, fragment = self.compilations.plain.elements("element", text)
        is_whole = len(addresses.axes) == len(variable.axes)
        return Mention(text, variable) if is_whole else Mention(text, variable, addresses, fragment, self._labels(text))

    def _labels(self, text: str) -> tuple[object, ...]:
        name, bracket, rest = text.partition("[")
        element, found = parse_event(f"x{bracket}{rest}" if name in self.written else text), list[object]()
        for at in element.indices if isinstance(element, tree.Subscript) else ():
            if isinstance(at, tree.Literal) and type(at.value) in (int, str):
                found.append(at.value)
            elif isinstance(at, tree.Name) and at.name not in self.store.program.variables:
                found.append(at.name)
            else:
                break
        return tuple(found)

    def vertices(self, mentions: Iterable[Mention], layout: Layout) -> list[int]:
        found: list[int] = []
        for _, variable, addresses, fragment, _ in mentions:
            if addresses is None or fragment is None:
                found += layout.variables[variable.name]
                continue
            first = self.elements.variables[variable.name].start
            for check in fragment.checks:
                verify(self.store, check)
            found += (first + self.store.instances(addresses.axes).full(addresses.term)).tolist()
        return found

    def names(self, vertices: Iterable[int], layout: Layout, joins_arrays: bool = True) -> list[str]:
        """In the model's order. If it `joins_arrays`, an array with all its elements there goes by its bare name."""
        found, ordered = list[str](), sorted(vertices)
        at = 0
        for name, block in layout.variables.items():
            if at < len(ordered) and ordered[at] < block.stop:
                start, at = at, bisect_right(ordered, block.stop - 1, at)
                axes = self.store.program.variables[name].axes
                if not axes or not self.is_unrolled or (joins_arrays and at - start == len(block)):
                    found.append(name)
                else:
                    found += element_names(name, axes, self.store, np.array(ordered[start:at]) - block.start)
        return found

    @cached_property
    def every_name(self) -> dict[int, str]:
        vertices = self.finest.skeleton.named
        return dict(zip(vertices, self.names(vertices, self.finest, joins_arrays=False), strict=True))

    def blanket(self, names: object) -> list[str]:
        layout = self.finest
        return self.names(layout.skeleton.blanket(self.vertices(self.mentions(names), layout)), layout)
