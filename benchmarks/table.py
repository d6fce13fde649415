"""The suites' figures as one Markdown table."""

from collections import Counter, defaultdict
from statistics import geometric_mean

from racing import Growth, Race

INTERFACES = ("Python", "command", "REPL")
HEADINGS = ("Feature", "Input", "Fastest peer", "ppl's time", *INTERFACES, "Ten times the input")
WORST = 10


def duration(seconds):
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{1000 * seconds:.3g} ms"


def number(ratio):
    return f"{ratio:,.0f}" if ratio >= 9.95 else f"{ratio:.1f}" if ratio >= 1.995 else f"{ratio:.2f}"


def growth_cell(growth):
    (once, tenfold), (less, more) = growth.seconds, growth.megabytes
    return f"{number(tenfold / once)}x the time; {less:,.0f} to {more:,.0f} MB"


def case_line(figure):
    if isinstance(figure, Growth):
        return f"{figure.feature}; ten times {figure.inputs}: {growth_cell(figure)}"
    title = "; ".join(filter(None, (figure.feature, figure.inputs, figure.case, figure.interface)))
    beside = f", {figure.peer} {duration(figure.theirs)}, ratio {number(figure.ratio)}" if figure.theirs else ""
    return f"{title}: {duration(figure.ours)}{beside}"


def ratio_cell(races):
    """The geometric mean, in bold if it is a loss, and the range. With no peer, our own time."""
    ratios = [each.ratio for each in races if each.ratio]
    if not ratios:
        return duration(geometric_mean(each.ours for each in races)) if races else ""
    mean = geometric_mean(ratios)
    shown = f"**{number(mean)}**" if mean < 0.995 else number(mean)
    return f"{shown} ({number(min(ratios))} to {number(max(ratios))})" if len(ratios) > 1 else shown


def row(figures):
    races = [each for each in figures if isinstance(each, Race)]
    first = [each for each in races if each.interface == races[0].interface]
    peers = Counter(each.peer for each in races if each.peer)
    return [
        ", ".join(peer for peer, _ in peers.most_common()),
        duration(geometric_mean(each.ours for each in first)) if peers else "",
        *(ratio_cell([each for each in races if each.interface == interface]) for interface in INTERFACES),
        "".join(growth_cell(each) for each in figures if isinstance(each, Growth)),
    ]


def table_lines(figures):
    rows = defaultdict(lambda: defaultdict(list))
    for each in figures:
        rows[each.feature][each.inputs].append(each)
    cells = [HEADINGS, ["---"] * len(HEADINGS)]
    for feature, by_inputs in rows.items():
        cells += [["" if at else feature, inputs, *row(own)] for at, (inputs, own) in enumerate(by_inputs.items())]
    yield from (f"| {' | '.join(each)} |".replace("|  ", "| ") for each in cells)
    yield "\nThe worst ratios:"
    ranked = sorted((each for each in figures if isinstance(each, Race) and each.ratio), key=lambda each: each.ratio)
    yield from map(case_line, ranked[:WORST])
