"""Scores, searches and tests, against brute force and published formulas."""

import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import ppl
from ppl.learning.structure.sample import Sample
from ppl.learning.structure.scoring import Score, Scorer
from ppl.learning.structure.trees import is_narrow


def random_edges(rng, names, density):
    order = rng.permutation(names).tolist()
    return [pair for pair in itertools.combinations(order, 2) if rng.random() < density]


def random_table(rng, names, edges, rows, most_states=3):
    columns, sizes = {}, {name: int(rng.integers(2, most_states + 1)) for name in names}
    while len(columns) < len(names):
        for name in names:
            parents = [parent for parent, child in edges if child == name]
            if name not in columns and all(parent in columns for parent in parents):
                table = rng.dirichlet(np.full(sizes[name], 0.6), [sizes[parent] for parent in parents]) + 0.05
                sums = (table / table.sum(-1, keepdims=True)).cumsum(-1)[tuple(columns[parent] for parent in parents)]
                columns[name] = (sums[..., :-1] < rng.random((rows, 1))).sum(-1)
    return {name: columns[name] for name in names}


def counts_of(columns, weights=None):
    counts = np.zeros([column.max() + 1 for column in columns])
    np.add.at(counts, tuple(columns), 1 if weights is None else weights)
    return counts


def likelihood(counts):
    return special.xlogy(counts, counts).sum() - special.xlogy(counts.sum(-1), counts.sum(-1)).sum()


def bic(counts):
    return likelihood(counts) - math.log(counts.sum()) / 2 * (counts.size - counts[..., 0].size)


def bdeu(counts, prior=1.0):
    cell, row = prior / counts.size, prior / counts[..., 0].size
    cells = special.gammaln(counts + cell) - special.gammaln(cell)
    return cells.sum() - (special.gammaln(counts.sum(-1) + row) - special.gammaln(row)).sum()


def graph_score(score, table, edges):
    return sum(score(counts_of([table[a] for a, b in edges if b == name] + [table[name]])) for name in table)


def is_acyclic(edges):
    while edges:
        kept = [(a, b) for a, b in edges if any(child == a for _, child in edges)]
        if len(kept) == len(edges):
            return False
        edges = kept
    return True


def colliders(edges):
    pairs = itertools.combinations(sorted(edges), 2)
    return {(a, c, b) for (a, c), (b, d) in pairs if c == d and (a, b) not in edges and (b, a) not in edges}


def reversible_by_brute_force(edges, known=()):
    found = set()
    for turns in itertools.product((1, -1), repeat=len(edges)):
        other = [edge[::turn] for edge, turn in zip(edges, turns)]
        if set(known) <= set(other) and colliders(other) == colliders(edges) and is_acyclic(other):
            found |= set(edges) - set(other)
    return found


def model_of(names, edges):
    means = {name: " + ".join(["0", *(a for a, b in edges if b == name)]) for name in names}
    return ppl.parse("\n".join(f"node {name} ~ Normal({mean}, 1)" for name, mean in means.items()))


@pytest.mark.parametrize("rows", [1, 63, 513, 5000])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_counts_and_scores_of_small_and_large_tables(rows, is_weighted):
    rng, sizes = np.random.default_rng(rows), [2, 3, 2, 5, 40, 7]
    columns = [rng.choice(size, rows, p=rng.dirichlet(np.ones(size))).astype(np.uint8) for size in sizes]
    sample = Sample(sizes, columns, rng.random(rows) * 3 if is_weighted else None)
    plain, bayesian = Scorer(sample, Score()), Scorer(sample, Score(prior_rows=2.5))
    for _ in range(40):
        family = rng.permutation(6)[: rng.integers(1, 7)].tolist()
        expected = np.zeros([sizes[at] for at in family])
        np.add.at(expected, tuple(columns[at] for at in family), sample.weights if is_weighted else 1)
        np.testing.assert_allclose(plain.counts(family), expected)
        assert plain.family(family[-1], family[:-1]) == pytest.approx(likelihood(expected), abs=1e-7)
        assert bayesian.family(family[-1], family[:-1]) == pytest.approx(bdeu(expected, 2.5), abs=1e-5)


def test_the_gaussian_score_is_that_of_least_squares_in_each_case():
    rng = np.random.default_rng(0)
    group, x = rng.integers(3, size=300).astype(np.uint8), rng.normal(size=(2, 300))
    y = group * x[0] - x[1] + rng.normal(size=300) * (1 + group)
    scorer = Scorer(Sample([3, 0, 0, 0], [group, *x, y]), Score())

    def by_hand(rows):
        squares = np.linalg.lstsq(np.column_stack([np.ones(300), *x])[rows], y[rows])[1][0]
        return -rows.sum() / 2 * (1 + math.log(squares / rows.sum()))

    assert scorer.family(3, [1, 2]) == pytest.approx(by_hand(group >= 0))
    assert scorer.family(3, [1, 0, 2]) == pytest.approx(sum(by_hand(group == at) for at in range(3)))


@pytest.mark.parametrize("seed", range(12))
def test_chow_liu_and_tan_equal_brute_force(seed):
    rng, names = np.random.default_rng(seed), list("abcde")
    table = random_table(rng, names, random_edges(rng, names, 0.6), 200)
    forbidden = [tuple(rng.choice(names[1:], 2, replace=False)) for _ in range(seed % 3 * 2)]
    for options, others in (({"method": "chow-liu"}, names), ({"method": "tan", "target": "a"}, names[1:])):
        fixed = [("a", name) for name in others if "target" in options]
        choices = itertools.product(
            *([None, *(a for a in others if a != b and (a, b) not in forbidden)] for b in others)
        )
        trees = ([(a, b) for a, b in zip(each, others) if a] for each in choices if each.count(None) == 1)
        best = max(graph_score(likelihood, table, tree + fixed) for tree in trees if is_acyclic(tree))
        edges = ppl.learn_structure(table, forbidden=forbidden, **options).graph.edges
        assert len(edges) == len(others) - 1 + len(fixed) and set(fixed) <= set(edges) - set(forbidden)
        assert graph_score(likelihood, table, edges) == pytest.approx(best, abs=1e-3)


def test_a_tree_runs_from_its_root_and_has_no_known_direction():
    table = random_table(np.random.default_rng(0), list("abcd"), [("a", "b"), ("b", "c"), ("c", "d")], 2000)
    model = ppl.learn_structure(table, "chow-liu", root="c")
    assert set(model.graph.edges) == set(model.undetermined) == {("c", "b"), ("b", "a"), ("c", "d")}


def best_score(score, table):
    subsets = [each for size in range(len(table)) for each in itertools.combinations(table, size)]
    local = {(b, each): score(counts_of([table[a] for a in (*each, b)])) for b in table for each in subsets}
    return max(
        sum(max(local[b, each] for each in subsets if set(each) <= set(order[:at])) for at, b in enumerate(order))
        for order in itertools.permutations(table)
    )


@pytest.mark.parametrize("score", [bic, bdeu])
def test_searches_against_the_best_of_all_graphs(score):
    names, shortfalls = list("abcde"), []
    for rng in map(np.random.default_rng, range(12)):
        table = random_table(rng, names, random_edges(rng, names, 0.6), 1000)
        ways = [{"method": "hill-climbing"}, {"method": "tabu"}, {"method": "tabu", "restarts": 10}, {}]
        graphs = [ppl.learn_structure(table, score=score.__name__, **way).graph.edges for way in ways]
        scores = [graph_score(score, table, edges) for edges in graphs]
        shortfalls.append(best_score(score, table) - np.array(scores))
        for edge in itertools.permutations(names, 2):
            without = [other for other in graphs[0] if set(other) != set(edge)]
            for nearby in filter(is_acyclic, (without, [*without, edge])):
                assert graph_score(score, table, nearby) <= scores[0] + 1e-4
    assert np.min(shortfalls) > -1e-4 and (np.diff(shortfalls)[:, :2] < 1e-4).all()
    plain, tabu, restarted, auto = (np.array(shortfalls) > 1e-4).sum(axis=0)
    assert plain > tabu >= restarted >= auto and auto <= 1


@pytest.mark.parametrize("seed", range(25))
def test_an_oracle_gives_the_cpdag_and_the_blankets(seed):
    rng = np.random.default_rng(seed)
    names = list("abcdefghi")[: rng.integers(4, 10)]
    truth = model_of(names, random_edges(rng, names, rng.uniform(0.15, 0.55))).graph
    table = {name: rng.integers(2, size=40) for name in names}
    for method in ("pc", "grow-shrink"):
        model = ppl.learn_structure(table, method, test=truth.d_separated)
        assert set(map(frozenset, model.graph.edges)) == set(map(frozenset, truth.edges))
        assert colliders(model.graph.edges) == colliders(truth.edges)
        assert set(map(frozenset, model.undetermined)) == set(map(frozenset, truth.reversible_edges()))
    assert model.blankets == {name: truth.markov_blanket(name) for name in names}


@pytest.mark.parametrize("seed", range(40))
def test_reversible_edges_equal_brute_force(seed):
    from ppl.structure.equivalence import pattern_of

    rng, names = np.random.default_rng(seed), list("abcde")
    edges = random_edges(rng, names, 0.7)[:8]
    assert set(model_of(names, edges).graph.reversible_edges()) == reversible_by_brute_force(edges)
    known = [edge for edge in edges if rng.random() < 0.25]
    assert set(pattern_of(edges, known).open_edges()) == reversible_by_brute_force(edges, known)


def test_structural_distance():
    chain, collider = [("a", "b"), ("b", "c")], [("a", "b"), ("c", "b")]
    assert ppl.structural_distance(chain, [("b", "a"), ("b", "c")]) == 0
    assert ppl.structural_distance(model_of("abc", chain), collider) == 2
    assert ppl.structural_distance(chain, [("b", "a"), ("c", "d")]) == 2
    with pytest.raises(ppl.ModelError, match=r"a -> b -> a|b -> a -> b"):
        ppl.structural_distance(chain, [("a", "b"), ("b", "a")])
    with pytest.raises(ppl.ModelError, match="factor"):
        ppl.structural_distance(ppl.parse("node a: bool; node b: bool; factor a or b"), chain)
    with pytest.raises(ppl.ModelError, match="not a graph"):
        ppl.structural_distance("asia", chain)


@pytest.mark.parametrize(("test", "power"), [(ppl.g_test, "log-likelihood"), (ppl.chi_square_test, "pearson")])
@pytest.mark.parametrize("given", [[], ["c"], ["c", "d"], ["c", "e", "f", "g"]])
def test_discrete_tests_equal_scipy_in_each_stratum(test, power, given):
    rng = np.random.default_rng(1)
    frame = pd.DataFrame(random_table(rng, list("abcd"), [("c", "a"), ("c", "b"), ("a", "b")], 400, 4))
    frame["e"] = frame["f"] = frame["g"] = rng.integers(50, size=400) % (50 if "e" in given else 2)
    frame = frame.mask(rng.random(frame.shape) < 0.05)
    whole = frame[["a", "b", *given]].dropna()
    strata = [part for _, part in whole.groupby(given)] if given else [whole]
    parts = [stats.chi2_contingency(counts_for(part), correction=False, lambda_=power) for part in strata]
    statistic, df = sum(part.statistic for part in parts), sum(part.dof for part in parts)
    assert test(frame, "a", "b", given) == pytest.approx((statistic, stats.chi2.sf(statistic, df), df, len(whole)))


def counts_for(part):
    return stats.contingency.crosstab(part.a, part.b).count


def test_fisher_z_equals_the_correlation_of_residuals():
    rng = np.random.default_rng(2)
    z = rng.normal(size=(2, 80))
    x, y = z.sum(0) + rng.normal(size=80), 1e6 + z[0] + rng.normal(size=80)
    design = np.column_stack([np.ones(80), *z])
    residuals = [values - design @ np.linalg.lstsq(design, values)[0] for values in (x, y)]
    expected = math.atanh(stats.pearsonr(*residuals).statistic) * math.sqrt(75)
    table = {"x": x, "y": y, "u": z[0], "v": z[1]}
    gappy = {name: [*values, np.nan if name == "u" else 1.0] for name, values in table.items()}
    for each in (table, gappy):
        found = ppl.fisher_z_test(each, "x", "y", ["u", "v"])
        assert found == pytest.approx((expected, 2 * stats.norm.sf(abs(expected)), 75, 80))


def treewidth(names, edges):
    families = [{b, *(a for a, child in edges if child == b)} for b in names]

    def width(order):
        sets, widest = list(families), 0
        for node in order:
            joined = set().union(*(each for each in sets if node in each)) - {node}
            sets, widest = [*(each for each in sets if node not in each), joined], max(widest, len(joined))
        return widest

    return min(map(width, itertools.permutations(names)))


@pytest.mark.parametrize("seed", range(4))
def test_treewidth_is_bounded_and_each_step_up_fits_better(seed):
    rng, names = np.random.default_rng(seed), list("abcdef")
    truth = random_edges(rng, names, 0.75)
    table, scores = random_table(rng, names, truth, 5000), []
    for width in (1, 2, 3):
        edges = ppl.learn_structure(table, "treewidth", treewidth=width).graph.edges
        assert treewidth(names, edges) <= width
        scores.append(graph_score(likelihood, table, edges))
    assert scores[0] < scores[1] < scores[2]
    parents = [[names.index(a) for a, b in truth if b == name] for name in names]
    assert not is_narrow(parents, treewidth(names, truth) - 1) and is_narrow(parents, 5)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("method", ["auto", "hill-climbing", "tabu", "pc", "grow-shrink", "chow-liu", "treewidth"])
def test_limits_hold_whatever_the_data_says(seed, method):
    rng, names = np.random.default_rng(seed), list("abcdefg")
    table = random_table(rng, names, truth := random_edges(rng, names, 0.5), 2000)
    if seed % 2:
        table["c"] = np.where(rng.random(2000) < 0.1, np.nan, table["c"])
    required, tiers = [("a", "g"), ("e", "d")], [["a", "b"], ["f", "g"]]
    forbidden = [edge for edge in (*truth[:2], truth[0][::-1]) if edge not in required]
    model = ppl.learn_structure(table, method, required=required, forbidden=forbidden, tiers=tiers, max_parents=2)
    edges = set(model.graph.edges)
    assert edges >= set(required) and not edges & {*forbidden, *itertools.product("fg", "ab")}
    assert max(sum(child == name for _, child in edges) for name in names) <= 2
    assert not set(model.undetermined) & {*required, *itertools.product("ab", "fg")}


@pytest.mark.parametrize("others", [0, 30])
def test_parents_that_tell_nothing_singly_are_found(others):
    table = dict(zip(["a", "b", *map(str, range(others + 1))], np.random.default_rng(0).random((40, 2000)) < 0.5))
    table["c"] = table["a"] ^ table["b"] ^ (table.pop("0") & np.roll(table["a"], 1) & np.roll(table["b"], 1))
    edges = ppl.learn_structure(table).graph.edges
    assert [set(collider) for collider in colliders(edges)] == [{"a", "b", "c"}] and len(edges) == 2


@pytest.mark.parametrize(("name", "most"), [("child", 2), ("alarm", 4), ("sachs", 0)])
def test_auto_recovers_published_networks(shared, name, most):
    truth = ppl.load(shared / f"data/networks/{name}.bif.gz")
    assert ppl.structural_distance(ppl.learn_structure(truth.simulate(n=20_000, seed=3)), truth) <= most
