"""Diagrams with a vertex for each element: the factor graph, and the network with its marginals."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from ppl.ir.operations import Numbers
from ppl.pictures import dot
from ppl.pictures.picture import ACCENT, SHADE
from ppl.pictures.shading import Shading, share
from ppl.results.marginal import Marginal
from ppl.results.posterior import Posterior
from ppl.results.summary import footer
from ppl.structure.recipes import is_random
from ppl.structure.skeleton import Role
from ppl.structure.view import View

_MOST_STATES = 8
# In points.
_BAR = 64


def count_elements(view: View) -> int:
    """Without unrolling anything. A `DataError` if the sizes are not known."""
    variables = view.store.program.variables.values()
    return sum(view.store.count(variable.axes) for variable in variables if is_random(variable))


def _springs(lines: list[str], length: float) -> dot.Diagram:
    """A field has no top or bottom, and comes out best when its edges are springs."""
    return dot.Diagram([f"graph [overlap=scale, maxiter=2000, epsilon=0.00001]; edge [len={length}]", *lines], "neato")


def factor_graph(view: View, shading: Shading) -> dot.Diagram:
    dot.check_size(count_elements(view))
    layout, names, lines = view.elements, view.every_name, []
    skeleton = layout.skeleton
    for name, block in layout.variables.items():
        is_let = view.store.program.variables[name].role == "let"
        for at, vertex in enumerate(block):
            lines.append(f"v{vertex} [{dot.variable(dot.text(names[vertex]), share(shading, name, at), is_let)}]")
    flat = (layout.variables[node.name] for node in view.store.program.nodes if not node.law)
    lawless, edges = {vertex for block in flat for vertex in block}, []
    for vertex in np.flatnonzero(np.isin(skeleton.roles, (Role.NODE, Role.LET, Role.ROW, Role.FACTOR))).tolist():
        role, parents = skeleton.roles[vertex], skeleton.named_parents([vertex])
        own = list(skeleton.children[vertex]) if role == Role.ROW else [vertex] * int(role != Role.FACTOR)
        if (parents or own) and lawless.isdisjoint(own):
            lines.append(f"f{vertex} [{dot.FACTOR}]")
            edges += [f"v{parent} -> f{vertex}" for parent in sorted(parents.difference(own))]
            edges += [f"f{vertex} -> v{child}" for child in own]
            dot.check_size(0, len(edges))
    lines = ["edge [dir=none]", *lines, *edges]
    return _springs(lines, 0.65) if lawless else dot.Diagram(["ranksep=0.25", *lines])


def _bar(chance: float) -> str:
    filled = round(_BAR * chance)
    parts = ((filled, ACCENT), (_BAR - filled, "#eef0f3"))
    cells = (f'<td fixedsize="true" width="{size}" height="10" bgcolor="{fill}"></td>' for size, fill in parts if size)
    return f'<table border="0" cellspacing="0" cellpadding="0"><tr>{"".join(cells)}</tr></table>'


def _percent(chance: float) -> str:
    """Only what is impossible or certain shows as such."""
    shown = f"{chance:.1%}"
    if shown in ("0.0%", "100.0%") and 1e-300 < chance < 1 - 1e-12:
        return "&lt;0.1%" if chance < 0.5 else "&gt;99.9%"
    return shown


def _state_rows(states: list[object], probs: Numbers) -> Iterator[str]:
    kept = np.sort(np.argsort(-probs, kind="stable")[: _MOST_STATES - (len(states) > _MOST_STATES)])
    rows = [(states[at], probs[at]) for at in kept]
    if len(kept) < len(states):
        rows.append((f"({len(states) - len(kept):,} others)", np.delete(probs, kept).sum()))
    for state, chance in rows:
        cells = f'<td align="left">{dot.text(state)}</td><td>{_bar(chance)}</td>'
        yield f'<tr>{cells}<td align="right">{_percent(chance)}</td></tr>'


def _card(title: str, marginal: Marginal, at: int, is_given: bool) -> str:
    probs = marginal.estimates.probs
    if probs is not None and is_given:
        rows = f'<tr><td colspan="3">= {dot.text(marginal.states[probs[at].argmax()])}</td></tr>'
    elif probs is not None and (marginal.value.domain or probs.shape[1] <= _MOST_STATES):
        rows = "".join(_state_rows(marginal.states, probs[at]))
    else:
        mean, sd = (moment[at] for moment in marginal.flat_moments)
        rows = f'<tr><td colspan="3">{f"= {mean:.6g}" if is_given else f"{mean:.4g} ± {sd:.3g}"}</td></tr>'
    heading = f'<tr><td colspan="3" bgcolor="{SHADE if is_given else "#e3eefa"}"><b>{dot.text(title)}</b></td></tr>'
    return f'<table border="1" cellborder="0" cellspacing="0" cellpadding="3" bgcolor="white">{heading}{rows}</table>'


def network(view: View, posterior: Posterior) -> dot.Diagram:
    """An intervention cuts the arrows into what it sets. A factor joins all that it reads, with plain lines."""
    layout, store = view.elements, posterior.answer.graph.store
    skeleton, lines, arrows = layout.skeleton, ["node [shape=plain, fontsize=11]"], []
    for name, block in layout.variables.items():
        variable, marginal = store.program.variables[name], posterior[name]
        if variable.role == "node":
            given, forced = ~store.hidden(variable.stored), store.forced(variable.stored)
        else:
            setting = store.program.forced.get(name)
            forced = ~np.isnan(store.values(setting)) if setting else np.zeros(len(block), dtype=bool)
            entry = store.entries.get(name)
            given = forced | ~np.isnan(store.placed(entry, variable)) if entry else forced
        for at, vertex in enumerate(block):
            title = view.every_name[vertex] if variable.axes else name
            lines.append(
                f"v{vertex} [label=<{_card(f'do({title})' if forced[at] else title, marginal, at, given[at])}>]"
            )
            parents = set() if forced[at] else skeleton.named_parents([vertex])
            if skeleton.roles[vertex] == Role.COORDINATE:
                parents.difference_update(skeleton.children[skeleton.parents[vertex][0]])
            arrows += [f"v{parent} -> v{vertex}" for parent in sorted(parents)]
            dot.check_size(0, len(arrows))
    ties = set[tuple[int, int]]()
    for factor in np.flatnonzero(skeleton.roles == Role.FACTOR).tolist():
        scope = sorted(skeleton.named_parents([factor]))
        dot.check_size(0, len(arrows) + len(ties) + len(scope) * (len(scope) - 1) // 2)
        ties.update(combinations(scope, 2))
    lines += [*arrows, *(f"v{a} -> v{b} [dir=none]" for a, b in sorted(ties))]
    if not posterior.exact:
        lines.append(f"label=<{dot.text(footer(posterior)[0], 200)}>")
    return _springs(lines, 2.2) if len(ties) > len(arrows) else dot.Diagram(lines)
