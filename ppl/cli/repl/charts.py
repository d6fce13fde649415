"""Answers as bars, histograms and intervals, drawn in characters."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from ppl.cli.repl import screen
from ppl.cli.repl.screen import Fragment
from ppl.errors import text_width
from ppl.ir.labels import show_label
from ppl.ir.operations import Numbers
from ppl.questions.queries import Reply
from ppl.results.figures import has_states, selected, statistics
from ppl.results.marginal import Joint, Marginal
from ppl.results.summary import MOST_ROWS, Summary
from ppl.results.tables import show_chance, show_table
from ppl.storage.reports import Replies

Line = list[Fragment]

_EIGHTHS_ACROSS, _EIGHTHS_UP = " ▏▎▍▌▋▊▉", " ▁▂▃▄▅▆▇█"
_LONGEST_BAR, _WIDEST_CHART, _HEIGHT = 40, 60, 6
_MOST_BARS, _MOST_TRACKS, _FEWEST_STEPS = 32, 8, 12
# A histogram leaves out this much at each end, or a heavy tail would squeeze the rest into one column.
_TAIL = 0.005


def reply(title: str, found: Reply) -> Iterator[Line]:
    value = found.value
    if isinstance(value, float):
        yield [("title", Replies({title: found}).text(MOST_ROWS).partition("\n")[0])]
        return
    yield [("title", title)]
    if isinstance(value, Joint):
        yield from _joint(value)
    elif isinstance(value, Marginal):
        yield from summary(found.posterior.summary(), is_named=True)
    else:
        yield [("", found.posterior.summary().tables(MOST_ROWS))]


def summary(found: Summary, is_named: bool = False) -> Iterator[Line]:
    """Tables, and a picture if there is only one variable. A few discrete scalars are all bars."""
    marginals = [marginal for marginal, _ in found.parts]
    are_bars = all(has_states(each) and not each.value.axes for each in marginals)
    if are_bars and len(marginals) == 1 and is_named:
        yield from _distribution(marginals[0])
    elif are_bars and 0 < sum(len(each.states) for each in marginals) <= 2 * MOST_ROWS:
        names = [
            [each.name * (not at), show_label(state)] for each in marginals for at, state in enumerate(each.states)
        ]
        yield from _bars(["", ""], names, np.concatenate([each.table[0][0] for each in marginals]))
    else:
        yield [("", found.tables(MOST_ROWS) or "nothing is unknown")]
        if len(marginals) == 1 and marginals[0].value.axes:
            yield from _array(*found.parts[0])
        elif len(marginals) == 1:
            yield from _histogram(marginals[0])


def _bars(header: Sequence[str], cases: Sequence[Sequence[str]], chances: Numbers, full: float = 1) -> Iterator[Line]:
    """A chance of `full` has the longest bar."""
    rows = [[*case, show_chance(chance)] for case, chance in zip(cases, chances.tolist())]
    lines = show_table([*header, ""], rows, left=len(header)).split("\n")
    room = max(8, min(_LONGEST_BAR, screen.width() - max(map(text_width, lines)) - 5))
    if any(header):
        yield [("note", "  " + lines.pop(0))]
    for line, chance in zip(lines, chances.tolist()):
        whole, part = divmod(round(chance / full * room * 8), 8)
        bar = ("  " + "█" * whole + _EIGHTHS_ACROSS[part]).rstrip()
        yield [("", "  " + line), ("bar", bar)]


def _likeliest(chances: Numbers) -> tuple[Numbers, list[Line]]:
    """The cases to show, in their own order, and a line about any others."""
    kept = np.sort(np.argsort(-chances, kind="stable")[:_MOST_BARS])
    rest = f"  ... and {len(chances) - len(kept):,} more, together {show_chance(np.delete(chances, kept).sum())}"
    return kept, [[("note", rest)]] * (len(kept) < len(chances))


def _scale(chances: Numbers) -> float:
    """Many small chances are drawn against the largest."""
    return float(chances.max()) if len(chances) > 8 else 1


def _distribution(marginal: Marginal) -> Iterator[Line]:
    chances, states = marginal.table[0][0], marginal.states
    kept, rest = _likeliest(chances)
    if marginal.is_numeric and chances[kept].sum() < 1 - 2 * _TAIL:
        yield [("", Summary([(marginal, None)]).tables(MOST_ROWS))]
        yield from _histogram(marginal)
    else:
        yield from _bars([""], [[show_label(states[at])] for at in kept], chances[kept], _scale(chances))
        yield from rest


def _joint(joint: Joint) -> Iterator[Line]:
    chances = joint.probs.ravel()
    kept, rest = _likeliest(chances)
    places = zip(*np.unravel_index(kept, joint.probs.shape))
    cases = [[show_label(states[at]) for states, at in zip(joint.states, place)] for place in places]
    yield from _bars(joint.names, cases, chances[kept], _scale(chances))
    yield from rest


def _room(taken: int = 0) -> int:
    return max(10, min(_WIDEST_CHART, screen.width() - taken - 5))


def _axis(low: float, high: float, room: int, margin: int = 2) -> Line:
    digits = int(np.clip(3 + np.log10(max(abs(low), abs(high)) / (high - low)), 3, 15))
    left, right = (f"{end:.{digits}g}" for end in (low, high))
    return [("note", " " * margin + left + right.rjust(max(room - len(left), len(right) + 1)))]


def _histogram(marginal: Marginal) -> Iterator[Line]:
    estimates, room = marginal.estimates, _room()
    if not (estimates.is_normal or estimates.draws is not None or estimates.probs is not None):
        return
    low, high = (float(marginal.flat_quantile(level)[0]) for level in (_TAIL, 1 - _TAIL))
    if not 0 < high - low < np.inf:
        return
    if estimates.is_normal:
        mean, sd = marginal.flat_moments
        heights = np.exp(-0.5 * ((np.linspace(low, high, room) - mean) / sd) ** 2)
    else:
        is_tabled = estimates.probs is not None
        values = np.array(marginal.states, float) if is_tabled else marginal.flat_draws.ravel()
        weights = marginal.table[0][0] if is_tabled else None
        # Each column takes as many whole numbers as the next, or they would look like a comb.
        step = np.ceil((high - low + 1) / room) if np.all(values == np.round(values)) else 0
        edges = np.arange(low, high + step + 1, step) - 0.5 if step else np.linspace(low, high, room // 2 + 1)
        heights = np.histogram(values, edges, weights=weights)[0].repeat(max(1, room // (len(edges) - 1)))
    eighths = np.round(heights / heights.max() * _HEIGHT * 8).astype(int)
    for row in reversed(range(_HEIGHT)):
        yield [("bar", ("  " + "".join(_EIGHTHS_UP[each] for each in np.clip(eighths - 8 * row, 0, 8))).rstrip())]
    yield _axis(low, high, len(heights))


def _array(marginal: Marginal, addresses: Numbers | None) -> Iterator[Line]:
    count, along = marginal.store.count(marginal.value.axes), marginal.value.axes[0].domain
    if count > (_FEWEST_STEPS if has_states(marginal) else MOST_ROWS) and len(marginal.value.axes) == 1:
        yield from _tracks(marginal, count)
    # Values that were asked for together need not share a scale.
    elif 0 < count <= MOST_ROWS and not has_states(marginal) and not (along.is_literal and along.members):
        yield from _intervals(*selected(marginal, addresses))


def _tracks(marginal: Marginal, count: int) -> Iterator[Line]:
    """Along a long axis, the probability of each state, or else the mean. A column is the average of its stretch."""
    if has_states(marginal) and len(marginal.states) <= _MOST_TRACKS:
        tracks = {show_label(state): chances for state, chances in zip(marginal.states, marginal.table[0].T)}
    elif marginal.is_numeric and 0 < np.ptp(means := marginal.flat_moments[0]) < np.inf:
        tracks = {f"mean, {means.min():.4g} to {means.max():.4g}": (means - means.min()) / np.ptp(means)}
    else:
        return
    names = show_table(["", ""], [[name, "|"] for name in tracks]).split("\n")
    room = min(count, _room(text_width(names[0])))
    yield []
    for name, values in zip(names, tracks.values()):
        heights = (round(float(stretch.mean()) * 8) for stretch in np.array_split(values, room))
        yield [("", "  " + name), ("bar", "".join(_EIGHTHS_UP[height] for height in heights)), ("", "|")]
    first, last = selected(marginal, np.array([0, count - 1]))[0]
    yield [("note", " " * (2 + text_width(names[0])) + f"{first} " + last.rjust(room - len(first) - 1))]


def _intervals(names: list[str], marginal: Marginal) -> Iterator[Line]:
    columns = statistics(marginal)
    if "5%" not in columns or not names:
        return
    ends = np.array([columns["5%"], columns["mean"], columns["95%"]])
    low, high = ends.min(), ends.max()
    if not 0 < high - low < np.inf:
        return
    labels = [line[:-1] for line in show_table(["", ""], [[name, "|"] for name in names]).split("\n")]
    room = _room(text_width(labels[0]))
    yield []
    for label, (left, middle, right) in zip(labels, np.round((ends.T - low) / (high - low) * (room - 1))):
        marks = ("●" if at == middle else "─" if left <= at <= right else " " for at in range(room))
        yield [("", "  " + label), ("bar", "".join(marks).rstrip())]
    yield _axis(low, high, room, 2 + text_width(labels[0]))
