"""PageRank against a dense solve and reference figures."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import ppl
from ppl.cli.main import main
from ppl.markov import pagerank

PAIRS = [("a", "b"), ("b", "c"), ("c", "a"), ("c", "NA"), ("a", "c")]


def solved(weights, damping=0.85, jump=None):
    jump = np.full(len(weights), 1 / len(weights)) if jump is None else jump / jump.sum()
    out = weights.sum(axis=1, keepdims=True)
    rows = np.where(out > 0, weights / np.where(out > 0, out, 1), jump)
    return np.linalg.solve(np.eye(len(rows)) - damping * rows.T, (1 - damping) * jump)


@pytest.mark.parametrize("seed", range(24))
def test_random_graphs_are_within_the_stated_error(seed):
    rng, size, damping = np.random.default_rng(seed), (3, 20, 150)[seed % 3], (0.85, 0, 0.5, 0.99)[seed % 4]
    ends, weights = (
        rng.integers(size, size=(2, 2 * size)),
        rng.integers(3, size=2 * size) if seed < 12 else np.ones(2 * size),
    )
    matrix, jump = sparse.coo_array((weights, ends), (size, size)), rng.random(size) * (np.arange(size) % 5 == 0)
    for own in (None, jump):
        ranks = pagerank(matrix, damping, jump=None if own is None else dict(enumerate(own)), tol=1e-8)
        assert np.abs(ranks.probs - solved(matrix.toarray(), damping, own)).sum() <= ranks.error + 1e-13 < 2e-8
    listed = pagerank(np.column_stack([*ends, weights]).astype(int), damping, pages=range(size))
    np.testing.assert_allclose([listed[page] for page in range(size)], solved(matrix.toarray(), damping), atol=1e-10)


def test_every_form_of_the_links_gives_the_same_ranks(tmp_path):
    expected = dict(zip(["a", "b", "c", "NA"], solved(np.array([[0, 1, 1, 0], [0, 0, 1, 0], [1, 0, 0, 1], [0] * 4]))))
    rows = "".join(f"{target};{source}\r\n" for source, target in PAIRS)
    (titled := tmp_path / "titled.csv").write_text(f"\ufeffLinks\r\nTo;From\r\n{rows}\r\n", newline="")
    (bare := tmp_path / "bare.csv").write_text(rows)
    frame = pd.DataFrame(PAIRS, columns=["citing", "cited"])
    forms = [PAIRS, iter(PAIRS), np.array(PAIRS), {"a": ["b", "c"], "b": {"c": 7}, "c": ["a", "NA"]}, frame, titled]
    forms += [
        ppl.read(bare, header=["target", "source"]),
        ppl.read(frame.assign(n=1), {"source": "citing", "target": "cited"}),
    ]
    for form in forms:
        assert dict(pagerank(form)) == pytest.approx(expected)
    with pytest.raises(ppl.DataError, match="cannot tell which columns"):
        pagerank(bare)


@pytest.mark.parametrize("text", ["1 2\n2 3\n", "1\t2\n2\t3\n", "# A graph\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n"])
def test_a_first_row_of_numbers_is_a_link(text, tmp_path):
    (path := tmp_path / "links.txt").write_text(text)
    assert dict(pagerank(path)) == pytest.approx(dict(pagerank([(1, 2), (2, 3)])))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"links": []}, "0 pages"),
        ({"links": [(1, 2, -1)]}, "link 0 has the weight -1"),
        ({"links": [(1, 2), (3,)]}, "each link must be"),
        ({"links": [(1, 2), (3, None)]}, "link 1 has a missing end"),
        ({"links": pd.DataFrame({"source": [1, None], "target": [1, 2]})}, "row 1 of the table has no source"),
        ({"links": 3}, "cannot use"),
        ({"links": PAIRS, "damping": 1}, "from 0 to below 1"),
        ({"links": PAIRS, "jump": ["z"]}, "not a page"),
        ({"links": PAIRS, "max_iter": 2}, "after 2 sweeps"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(ppl.Error, match=message):
        pagerank(**arguments)


def test_a_real_web_site(shared, capsys):
    folder = shared / "data" / "graphs"
    expected = json.loads((folder / "expected.json").read_text())["hollins"]
    ranks = pagerank(folder / "hollins_links.csv")
    assert len(ranks) == expected["pages"] and ranks.probs.min() == pytest.approx(expected["smallest_rank"], abs=1e-12)
    words = ["pagerank", str(folder / "hollins_links.csv"), "--pages", str(folder / "hollins_pages.tsv.gz")]
    assert main([*words, "--top", "10", "--json"]) == 0
    for row, page in zip(json.loads(capsys.readouterr().out)["ranks"], expected["top10"], strict=True):
        assert row == {"page": page["id"], "rank": pytest.approx(page["rank"], abs=1e-11), "title": page["url"]}
