"""What a random program is made of. Each piece carries its text and its meaning in NumPy, and nothing here uses `ppl`.

A meaning is a function of a `world`, which maps (variable, subscripts) to a number or an array of cases, and of `at`,
the subscripts of the enclosing plates. A value in a domain is a position that no spelling changes.
"""

import json
from dataclasses import dataclass, field
from functools import cache

import numpy as np


@dataclass(eq=False)
class Domain:
    name: str
    # What each position is called, and the positions in the order in which the text lists them.
    labels: list
    order: list
    is_numeric: bool = False

    def __len__(self):
        return len(self.labels)

    def literal(self, position):
        return json.dumps(self.labels[position], ensure_ascii=False)


BOOL = Domain("bool", [False, True], [0, 1], is_numeric=True)


@cache
def counted(size):
    return Domain(f"0..{size - 1}", list(range(size)), list(range(size)), is_numeric=True)


@dataclass
class Expression:
    text: str
    meaning: object

    def __call__(self, world, at):
        return self.meaning(world, at)

    def __format__(self, _):
        return self.text


@dataclass
class Law:
    """`meaning` gives a list of chances if the values are finite, and otherwise the arguments of `family`."""

    text: str
    meaning: object
    family: object = None
    support: str = "real"
    is_heavy: bool = False
    # It is censored or flat, so its data may have no gaps.
    must_be_seen: bool = False
    # The node's type is what truncates it.
    needs_type: bool = False


@dataclass(eq=False)
class Block:
    """A node with axes of its own. `parts` maps each place along them to a variable."""

    name: str
    depth: int
    axes: list
    parts: dict
    support: str
    # Whether some of its entries may be seen without the others.
    has_gaps: bool


@dataclass(eq=False)
class Variable:
    name: str
    # 0 outside the plates, 1 in the outer one, and 2 in the ragged one.
    depth: int
    domain: Domain | None = None
    law: Law | None = None
    value: object = None
    # An output is continuous or unbounded, and nothing reads it.
    is_output: bool = False
    is_input: bool = False
    # How far back it may read along its plate: 1 or 2, or -1 if it reads ahead.
    reach: int = 0
    block: Block | None = None
    place: tuple = ()

    def written(self, indices):
        own = [axis.literal(at) for axis, at in zip(self.block.axes, self.place)] if self.block else []
        subscripts = ", ".join([*map(str, indices), *own])
        return quoted(self.name) + f"[{subscripts}]" * bool(subscripts)


@dataclass
class Parameter:
    """A continuous unknown as a rule of quadrature for its prior."""

    points: np.ndarray
    weights: np.ndarray


@dataclass
class Spelling:
    """What to vary. None of it changes the meaning."""

    statements: bool = False
    labels: bool = False
    rows: bool = False
    names: bool = False
    wording: bool = False


@dataclass
class Program:
    text: str = ""
    data: dict = field(default_factory=dict)
    do: dict = field(default_factory=dict)
    likelihood: dict = field(default_factory=dict)
    # Each unknown as the text writes it, with its key in a world and its domain.
    asked: list = field(default_factory=list)

    @property
    def arguments(self):
        return {"data": self.data, "do": self.do or None, "likelihood": self.likelihood or None}


def pick(options, position):
    """`options[position]`, case by case."""
    return sum(np.where(np.equal(position, at), option, 0) for at, option in enumerate(options))


def quoted(name):
    return name if name.isidentifier() else f"`{name}`"


def listed(table, domains):
    """A table as nested lists, with each axis in the order of its domain's text."""
    return table[np.ix_(*(domain.order for domain in domains))].tolist()
