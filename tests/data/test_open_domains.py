"""Where the members of an undeclared domain come from."""

import numpy as np
import pandas as pd
import pytest

import ppl

HOMES = ppl.parse("""
node a[counties] ~ Bernoulli(0.5)
plate h in homes {
  data county[h]: counties
  node y[h] ~ Bernoulli(if a[county[h]] then 0.9 else 0.1)
}
""")
WALK = ppl.parse("plate t in years { node x[t] ~ Bernoulli(if first(t) then 0.5 else if x[t - 1] then 0.9 else 0.2) }")


def chances(data):
    return [(row["name"], round(row["probs"][True], 9)) for row in HOMES.infer(data, targets="a").summary().rows]


def test_an_entry_of_its_name_comes_first():
    data = {"county": ["b", "c"], "y": [1, 0]}
    assert chances({**data, "counties": ["c", "a", "b"]}) == [("a[c]", 0.1), ("a[a]", 0.5), ("a[b]", 0.9)]
    assert chances({"county": [1], "y": [1], "counties": 3}) == [("a[0]", 0.5), ("a[1]", 0.9), ("a[2]", 0.5)]


@pytest.mark.parametrize(
    ("codes", "names"),
    [
        ([1, 0], ["a[0]", "a[1]"]),
        ([2, 1], ["a[1]", "a[2]"]),
        (np.array([27053.0, 9.0]), ["a[9]", "a[27053]"]),
        ([10**20 + 1, 10**20], ['a["100000000000000000000"]', 'a["100000000000000000001"]']),
        (["St Louis", "HENNEPIN"], ["a[HENNEPIN]", 'a["St Louis"]']),
        (pd.Categorical(["b", "None"]), ["a[None]", "a[b]"]),
        (["010", "007"], ['a["007"]', 'a["010"]']),
    ],
)
def test_then_the_sorted_distinct_values(codes, names):
    data = {"county": codes, "y": [1, 0]}
    assert chances(data) == list(zip(names, [0.1, 0.9]))
    assert HOMES.infer(data)[names[1]].mean == pytest.approx(0.9)


def test_leading_zeros_in_a_file_make_different_labels(tmp_path):
    (tmp_path / "homes.csv").write_text("county,y\n007,1\n7,0\n")
    assert dict(chances(tmp_path / "homes.csv")) == {'a["007"]': 0.9, 'a["7"]': 0.1}


def test_then_the_length_of_an_axis():
    assert WALK.infer({"x": [1, None]})["x[1]"].mean == pytest.approx(0.9)
    assert WALK.infer(do={"x": [0, None]})["x[1]"].mean == pytest.approx(0.2)
    assert WALK.query("P(x[1] = true | x = [0, 1])") == 1


def test_a_size_that_is_an_input_comes_from_an_axis_too():
    model = ppl.parse("data N; data w[N]; plate i in 1..N-1 { node x[i] ~ Bernoulli(w[i]) }")
    assert model.infer({"w": [0.1, 0.2, 0.3]})["x"].mean == pytest.approx([0.2, 0.3])


@pytest.mark.parametrize("given", [{"b": 1}, pd.Series({"b": 1, "a": None})], ids=["dict", "series"])
def test_an_array_along_sorted_text_needs_keys(given):
    data = {"county": ["b", "a"], "y": [0, 0]}
    assert HOMES.infer({**data, "a": given})["a"].mean == pytest.approx([0.1, 1])
    assert HOMES.infer([data, pd.DataFrame({"counties": ["b", "a"], "a": [1, None]})])['a["a"]'].mean == pytest.approx(
        0.1
    )
    with pytest.raises(ppl.DataError, match="plain list"):
        HOMES.infer({**data, "a": [1, None]})


@pytest.mark.parametrize("years", [[2000, 2001, 2002], [1990, 2000, 2010], ["spring", "summer", "autumn"]])
def test_stepping_along_even_or_listed_members(years):
    assert WALK.infer({"years": years, "x": [1, None, None]})["x"].mean == pytest.approx([1, 0.9, 0.83])


def test_stepping_over_an_absent_member_is_refused():
    with pytest.raises(ppl.DataError, match="years"):
        WALK.infer(pd.DataFrame({"years": [2000, 2001, 2003], "x": [1, None, 0]}))
    ragged = ppl.parse(
        "plate d in D { plate t in T[d] { node x[d, t] ~ Bernoulli(if first(t) then 0.5 else 0.1 + x[d, t - 1] / 2) } }"
    )
    assert ragged.log_joint(pd.DataFrame({"D": 0, "T": [3, 1, 2], "x": [1, 0, 0]})) == pytest.approx(np.log(0.045))
    with pytest.raises(ppl.DataError, match="`T"):
        ragged.log_joint(pd.DataFrame({"D": 0, "T": [4, 1, 2], "x": [1, 0, 0]}))


def test_stepping_along_sorted_text_is_refused():
    model = ppl.parse(WALK.to_pgm() + "\ndata seen[cases]: years")
    with pytest.raises(ppl.DataError, match="years"):
        model.infer({"seen": ["spring", "autumn"]})


def test_a_missing_input_matters_only_if_it_is_read():
    model = ppl.parse("plate t in T { data w[t]; node x[t] ~ Bernoulli(if first(t) then 0.5 else w[t]) }")
    assert model.infer({"w": [None, 0.2]})["x"].mean == pytest.approx([0.5, 0.2])
    with pytest.raises(ppl.DataError, match=r"`w\[1\]` is missing"):
        model.infer({"w": [0.2, None]})


def test_data_replaces_defaults_and_starts():
    model = ppl.parse("data K = 2; param p: unit = 0.1; domain D = K; node x[D] ~ Bernoulli(p)")
    assert model.infer()["x"].mean == pytest.approx([0.1] * 2)
    assert model.infer({"K": 3, "p": 0.4})["x"].mean == pytest.approx([0.4] * 3)


@pytest.mark.parametrize("method", ["enumerate", "gibbs"])
def test_an_empty_plate(method):
    post = HOMES.infer({"counties": 1, "county": [], "y": []}, method=method, seed=0)
    assert post["a"].mean == pytest.approx([0.5], abs=0.05)
    assert post["y"].probs.shape == (0, 2)
    assert post["y"].mean.shape == (0,)
    assert HOMES.simulate({"county": [], "y": []}, n=3)["a"].shape == (3, 0)
    assert HOMES.log_joint({"county": [], "y": []}) == 0


@pytest.mark.parametrize("name", ["years", "when"])
@pytest.mark.parametrize("kind", [int, float])
def test_a_named_index_gives_the_members(name, kind):
    def series(years):
        return pd.Series([None, None, 1], pd.Index(years, dtype=kind, name=name))

    assert WALK.infer({"x": series([2002, 2001, 2000])})["x"].mean == pytest.approx([1, 0.9, 0.83])
    assert WALK.infer({"x": series([2, 1, 0]), "years": 3})["x"].mean == pytest.approx([1, 0.9, 0.83])
    with pytest.raises(ppl.DataError, match="unevenly spaced"):
        WALK.infer({"x": series([2003, 2001, 2000])})


def test_an_index_with_repeats_is_no_subscript_unless_named_after_the_domain():
    assert WALK.infer({"x": pd.Series([1, None], pd.Index([7, 7], name="town"))})["x[1]"].mean == pytest.approx(0.9)
    with pytest.raises(ppl.DataError, match="more than once"):
        WALK.infer({"x": pd.Series([1, 0], pd.Index([7, 7], name="years"))})


@pytest.mark.parametrize("members", ["domain F = 1..3", "data seen[3]: F = [1, 2, 3]"])
def test_an_index_that_partly_matches_is_refused(members):
    model = ppl.parse(f"{members}; data w[F]; plate f in F {{ node x[f] ~ Bernoulli(w[f]) }}")
    for index, expected in [(None, [0.2, 0.3, 0.4]), ([7, 8, 9], [0.2, 0.3, 0.4]), ([3, 2, 1], [0.4, 0.3, 0.2])]:
        assert model.infer({"w": pd.Series([0.2, 0.3, 0.4], index)})["x"].mean == pytest.approx(expected)
    with pytest.raises(ppl.DataError, match="a value for 4, which is not in `F`"):
        model.infer({"w": pd.Series([0.2, 0.3, 0.4], [2, 3, 4])})


@pytest.mark.parametrize(
    ("parent", "expected"),
    [
        ([2, 0, 2, 1], [0.3, 0.1, 0.3, 0.2]),
        ([4, 1, 4, 2], [0.4, 0.1, 0.4, 0.2]),
        ([40, 10, 30, 20], [0.4, 0.1, 0.3, 0.2]),
        ({"d": "b", "c": "d", "b": "b", "a": "c"}, [0.3, 0.1, 0.3, 0.2]),
        ({1: 3, 2: 1, 3: 3, 4: 2}, [0.3, 0.1, 0.3, 0.2]),
    ],
)
def test_an_array_with_values_in_its_own_axis(parent, expected):
    model = ppl.parse("data parent[N]: N; data w[N]; plate i in N { node x[i] ~ Bernoulli(w[parent[i]]) }")
    assert model.infer({"parent": parent, "w": [0.1, 0.2, 0.3, 0.4]})["x"].mean == pytest.approx(expected)


def test_a_table_that_observes_nothing():
    model = ppl.parse("plate r in rats { data x[r] = 0; node y[r] ~ Bernoulli(0.5) }")
    for columns in (["rats", "weight"], ["rats", 1, 2], ["x", "y_obs"], ["x", "Obs Y"], ["x", "yObs"]):
        table = pd.DataFrame(1, [0], columns)
        with pytest.raises(ppl.DataError, match="ignore_unknown"):
            model.infer(table)
        assert model.infer(table, ignore_unknown=True)["y"].mean == pytest.approx([0.5])
        assert model.infer([table, {"y": [1]}])["y"].mean == pytest.approx([1])
    for columns in (["rats"], ["x", "year"]):
        assert model.infer(pd.DataFrame(1, [0], columns))["y"].mean == pytest.approx([0.5])
