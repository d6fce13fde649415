"""The same values, from every kind of source, bind alike."""

import datetime
import decimal
import json
import unicodedata

import numpy as np
import pandas as pd
import polars as pl
import pytest

import ppl

NAN = float("nan")
GAP = -7
# An unobserved element is all but surely GAP, so one simulated case shows what was bound.
SERIES = ppl.parse("plate i in N { node x[i] ~ Normal(-7, 1e-9) }")
GRID = ppl.parse("plate i in A, j in B { node x[i, j] ~ Normal(-7, 1e-9) }")
RAGGED = ppl.parse("plate d in D { plate n in T[d] { node x[d, n] ~ Normal(-7, 1e-9) } }")
LABELS = ppl.parse(
    'domain L = {gap, None, NA, "007", "très haut"}\nplate i in N { node x[i]: L ~ Categorical(p) }\n'
    "data p[L] = [1, 1e-15, 1e-15, 1e-15, 1e-15]"
)


def bound(model, data, **options):
    found = model.simulate(data, seed=0, **options)["x"]
    if isinstance(found, list):
        return [row[0].round(6).tolist() for row in found]
    return (found[0].round(6) if found.dtype.kind == "f" else found[0]).tolist()


def names(model, data):
    return [row["name"] for row in model.infer(data, targets="x").summary().rows]


@pytest.fixture
def saved(tmp_path):
    def save(text, name="data.csv"):
        (tmp_path / name).write_bytes(text.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize(
    "values",
    [
        [1, None, 3],
        (1.0, NAN, 3.0),
        ["1", "NA", " 3 "],
        ["1", "", "3e0"],
        [np.float32(1), np.ma.masked, np.array(3)],
        [decimal.Decimal(1), pd.NA, np.int8(3)],
        np.array([1, NAN, 3]),
        np.array([1, None, 3]),
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        np.ma.array([1.0, 2, 3], mask=[0, 1, 0]),
        pd.Series([1, NAN, 3]),
        pd.Series([1, None, 3], dtype="Int64"),
        pd.Series([1, None, 3], dtype="category"),
        pd.Series([1, None, 3], index=[9, 2, 5]),
        pl.Series([1, None, 3]),
        {2: 3, 0: 1, 1: None},
    ],
    ids=lambda values: type(values).__name__,
)
def test_a_column_with_a_gap(values):
    assert bound(SERIES, {"x": values}) == [1, GAP, 3]


@pytest.mark.parametrize(
    "source",
    [
        pd.DataFrame({"x": [1, None, 3]}),
        pd.DataFrame({" X ": [1, None, None, 3], "note": ["a", "b", None, "c"]}),
        pd.DataFrame({"x": [3, 1, None]}, index=pd.Index([30, 10, 20], name="N")),
        pd.DataFrame({"x": [1, None, 3]}, index=pd.Index([4, 5, 6], name="x")),
        pd.Series([1, None, 3], name="x"),
        pl.DataFrame({"x": [1, None, 3]}),
        pl.DataFrame({"x": [1, None, 3]}).lazy(),
        pl.Series("x", [1, None, 3]),
        np.array([(1.0,), (NAN,), (3.0,)], dtype=[("x", "f8")]),
        {"N": 3, "x[0]": 1, "x[2]": "3", "x[1]": None},
        [{"N": 3}, [None, {"x[0]": 1}], {"x": [None, None, 3]}],
        {"N": None, "x": [1, None, 3]},
    ],
    ids=lambda source: type(source).__name__,
)
def test_a_whole_source(source):
    assert bound(SERIES, source) == [1, GAP, 3]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.json", '{"x": [1.5, null, 3]}'),
        ("a.JSON", '\ufeff{"x": [1.5, NaN, 3]}'),
        ("a.json", '[{"x": 1.5}, {"note": "a"}, {"x": 3}]'),
        ("a.csv", "x\n1.5\n\n3\n\n\n"),
        ("a.csv", "\ufeffx\r\n1.5\r\nNA\r\n3"),
        ("a.csv", "x\r1.5\r\r3\r"),
        ("a.csv", "x\n1,5\nnull\n3\n"),
        ("a.csv", "x,note\n1.5,a\n\n,b\n,\n3,c\n"),
        ("a.csv", 'note , X\n"a, b", 1.5\n"c\nd",\ne,3\n'),
        ("a.csv", 'x,note\n"1,5",a\n,b\n3,c\n'),
        ("a.csv", "x;note\n1,500;a\n;b\n3;c\n"),
        ("a.csv", "Readings, 2024\n\nx,note,\n1.5,a,\nN/A,b,\n3,c,\n"),
        ("a.csv", ",x\n0,1.5\n1,\n2,3\n"),
        ("a.tsv", "note\tx\na, b\t1.5\nc\t\nd\t3\n"),
        ("a.csv", "x[0],x[1],x[2]\n1.5,,3\n"),
    ],
)
def test_files_as_people_save_them(saved, name, text):
    assert bound(SERIES, [{"N": 3}, saved(text, name)]) == [1.5, GAP, 3]
    assert bound(SERIES, [{"N": 3}, str(saved(text, name))]) == [1.5, GAP, 3]


def test_numpy_files(tmp_path):
    np.save(tmp_path / "x.npy", np.array([1, NAN]))
    np.savez(tmp_path / "all.npz", x=[[1, 2]], A=np.array(["only"]), B=2)
    assert bound(SERIES, tmp_path / "x.npy") == [1, GAP]
    assert names(GRID, tmp_path / "all.npz") == ["x[only, 0]", "x[only, 1]"]


@pytest.mark.parametrize("last", ["", "NA", "\u22122", "true"])
def test_a_long_column_reads_as_a_short_one_does(saved, last):
    path = saved("x,note\n" + "".join(f"{at / 4},a\n" for at in range(500)) + f"{last},a\n")
    assert bound(SERIES, path) == [*np.arange(500) / 4, {"\u22122": -2, "true": 1}.get(last, GAP)]


@pytest.mark.parametrize("cell", ["1_000", "1 000", "12%", "$5", "1.234,5", "1,500"])
def test_a_doubtful_number_is_refused_however_long_the_column(saved, cell):
    with pytest.raises(ppl.DataError, match=r"`x\[500\]` \(row 502"):
        bound(SERIES, saved("x\n" + "2\n" * 500 + cell))


@pytest.mark.parametrize(
    "values",
    [
        [[1, 2], [None, 4]],
        np.array([[1, 2], [NAN, 4]], order="F"),
        np.array([[1, 2], [NAN, 4]]).view(np.matrix),
        np.ma.array([[1, 2], [3, 4]], mask=[[0, 0], [1, 0]]),
        [np.array([1, 2]), np.ma.array([3, 4], mask=[1, 0])],
        {"p": {"a": 1, "b": 2}, "q": {"b": 4}},
        [pd.Series({"a": 1, "b": 2}), pd.Series({"b": 4, "a": None})],
        pd.DataFrame([[1, 2], [None, 4]], index=["p", "q"], columns=["a", "b"]),
        pd.Series({("p", "a"): 1, ("q", "b"): 4, ("p", "b"): 2}),
        pl.DataFrame({"a": [1, None], "b": [2, 4]}),
    ],
    ids=lambda values: type(values).__name__,
)
def test_two_axes(values):
    assert bound(GRID, {"x": values}) == [[1, 2], [GAP, 4]]


@pytest.mark.parametrize("row", [None, NAN])
def test_a_row_may_be_missing_whole(row):
    assert bound(GRID, {"x": [row, [1, 2]]}) == [[GAP, GAP], [1, 2]]


def test_keys_name_rows_and_elements():
    data = {"A": ["St Louis", "b"], "B": ["u", "v"], 'x["St Louis"]': {"v": 2}, "x[b, u]": 3}
    assert bound(GRID, data) == [[GAP, 2], [3, GAP]]
    assert bound(RAGGED, {"T": [1, 0, 2], "x[2]": [None, 5]}) == [[GAP], [], [GAP, 5]]


@pytest.mark.parametrize("key", ["`a b`[0]", "a b[0]"])
def test_a_key_may_have_an_odd_name(key):
    assert ppl.parse("node `a b`[2] ~ Bernoulli(0.3)").infer({key: 1})["a b"].mean == pytest.approx([1, 0.3])


def test_elements_of_a_simplex_are_checked_together():
    model = ppl.parse("node x[2] ~ Dirichlet(1)")
    assert bound(model, {"x[0]": 0.25, "x[1]": 0.75}) == [0.25, 0.75]


@pytest.mark.parametrize("reader", [str, pd.read_csv, pl.read_csv])
def test_a_long_table_fills_two_axes(saved, reader):
    data = reader(saved("B,A,x\n2001,west,1\n2000,east,2\n2000,west,3\n"))
    assert bound(GRID, data) == [[3, 1], [2, GAP]]
    model = ppl.parse("plate i in A, j in B { node x[i, j] ~ Binomial(3, 0.5) }")
    assert model.infer(data)["x[east, 2001]"].mean == pytest.approx(1.5)


@pytest.mark.parametrize("reader", [str, pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("D,x\nb,1\na,2\nb,3\n", [[1, 3], [2]]),
        ("D,x\n7,1\n3,2\n7,3\n", [[2], [1, 3]]),
        ("D,T,x\nb,10,1\na,1,2\nb,9,3\n", [[3, 1], [2]]),
        ("D,T,x\nb,10.5,1\na,1,2\nb,9,3\n", [[3, 1], [2]]),
        ("D,T,x\na,u,1\na,v,2\nb,v,3\nb,u,4\n", [[1, 2], [3, 4]]),
        ("D,T,x\na,2024-02-01,1\na,2023-12-31,\n", [[GAP, 1]]),
        ("D,x\n", []),
    ],
)
def test_a_long_table_fills_ragged_rows(saved, reader, text, expected):
    assert bound(RAGGED, reader(saved(text))) == expected


def test_a_declared_label_that_looks_missing_keys_its_own_row(saved):
    model = ppl.parse("domain D = {EU, NA}; plate d in D { plate n in T[d] { node x[d, n] ~ Normal(0, 1) } }")
    assert bound(model, saved("D,x\nNA,1\nEU,2\nNA,3\n")) == [[2], [1, 3]]


def test_a_long_table_may_repeat_a_value_of_the_whole_group(saved):
    model = ppl.parse("data k; plate i in A { data u[i]; plate j in B { node x[i, j] ~ Normal(k * u[i], 1e-9) } }")
    assert bound(model, saved("A,B,k,u,x\np,1,10,2,\np,2,10,2,\nq,1,10,3,\nq,2,10,,\n")) == [[20, 20], [30, 30]]


@pytest.mark.parametrize(
    "values",
    [
        [[1, 2], [], [3]],
        [np.array([1, 2]), np.array([]), np.array([3])],
        np.array([[1, 2], [], [3]], dtype=object),
        {"p": [1, 2], "q": [], "r": [3]},
        pd.Series([[1, 2], [], [3]]),
        pl.Series([[1, 2], [], [3]]),
    ],
    ids=lambda values: type(values).__name__,
)
def test_an_empty_ragged_row_stays(values):
    assert bound(RAGGED, {"x": values}) == [[1, 2], [], [3]]


@pytest.mark.parametrize(
    "keys",
    [
        ["9", "10", "11"],
        ["08", "09", "10"],
        ["-1.5", "9", "10.25"],
        ["2023-12-31", "2024-01-02", "2024-01-10"],
        ["2024/9/30", "2024/10/1", "2024/10/2"],
        ["2024-01-01 9:00", "2024-01-01 10:00", "2024-01-02 8:00"],
        ["31/12/2023", "02/01/2024", "01/02/2024"],
        ["12/31/2023", "1/2/2024", "2/1/2024"],
        ["31 Dec 2023", "2 Jan 2024", "1 Feb 2024"],
        ["Dec 2023", "January 2024", "Feb 2024"],
    ],
    ids=lambda keys: keys[0],
)
def test_numbers_and_dates_ascend(saved, keys):
    assert bound(SERIES, saved(f"N,x\n{keys[2]},3\n{keys[0]},1\n{keys[1]},2\n")) == [1, 2, 3]


def test_doubtful_dates_that_are_in_order_stay(saved):
    assert bound(SERIES, saved("N,x\n02/01/2024,1\n01/02/2024,2\n")) == [1, 2]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_dates_in_frames(frame):
    data = frame({"N": [datetime.datetime(2024, 2, 1), datetime.datetime(2024, 1, 1)], "x": [2, 1]})
    assert names(SERIES, data) == ['x["2024-01-01"]', 'x["2024-02-01"]']
    assert bound(SERIES, data) == [1, 2]


def test_text_that_is_a_label_is_never_missing(saved):
    expected = ["None", "NA", "007", "gap", "très haut"]
    assert bound(LABELS, {"x": ["None", "NA", "007", None, "très haut"]}) == expected
    assert bound(LABELS, saved("x\nNone\nNA\n007\n\ntrès haut\n")) == expected
    assert bound(LABELS, saved("X\n none \nna\n007\nNaN\nTRÈS HAUT\n")) == expected
    assert bound(LABELS, {"N": 2, "x[0]": "NA", "x[1]": "None"}) == ["NA", "None"]
    assert (
        bound(LABELS, saved(json.dumps({"x": [unicodedata.normalize("NFD", "très haut")]}), "a.json")) == expected[4:]
    )


@pytest.mark.parametrize("value", [7, "7", 1, "none"])
def test_a_dict_matches_labels_exactly(value):
    with pytest.raises(ppl.DataError, match="not one of its values"):
        bound(LABELS, {"x": [value]})


def test_labels_that_differ_only_in_case_must_be_spelt_out(saved):
    model = ppl.parse("plate i in N { node x[i]: {ab, AB} ~ Categorical([0.5, 0.5]) }")
    assert bound(model, saved("x\nAB\nab\n")) == ["AB", "ab"]
    with pytest.raises(ppl.DataError, match="not one of its values"):
        bound(model, saved("x\nAb\n"))


def test_booleans_match_by_spelling_and_never_by_position(saved):
    model = ppl.parse("plate i in N { node x[i]: {TRUE, False} ~ Categorical([0.5, 0.5]) }")
    for values in ([True, False], np.array([True, False]), pd.Series([True, False], dtype="boolean")):
        assert bound(model, {"x": values}) == ["TRUE", "False"]
    with pytest.raises(ppl.DataError):
        bound(model, {"x": [True, 1]})
    with pytest.raises(ppl.DataError):
        bound(ppl.parse("node x: {no, yes} ~ Categorical([0.5, 0.5])"), {"x": True})
    bits = ppl.parse("plate i in N { node x[i] ~ Bernoulli(0.5) }")
    assert bound(bits, saved("x\nTRUE\n0\n1.0\nfalse\n")) == [True, False, True, False]


@pytest.mark.parametrize("header", ["die", "Die", "DIE"])
def test_a_header_spelt_like_a_domain_still_observes_its_node(saved, header):
    post = ppl.load("casino").infer(saved(f"{header},roll\nfair,1\nloaded,2\n"), method="enumerate")
    assert post["die"].probs.tolist() == [[1, 0], [0, 1]]


def test_unknown_names_can_be_ignored(saved):
    model = ppl.parse("node x ~ Normal(0, 1); node height ~ Normal(0, 1)")
    assert bound(model, {"x": 1, "other": 2}, ignore_unknown=True) == 1
    assert bound(model, saved("x,heigth\n1,2\n"), ignore_unknown=True) == 1
    assert bound(model, saved("x,height,heigth\n1,2,3\n")) == 1


def test_a_series_is_placed_by_its_labels_only_where_they_mean_something():
    shuffled = pd.Series([30, 10, 20], index=[2, 0, 1])
    assert bound(SERIES, {"x": shuffled}) == bound(SERIES, {"x": shuffled, "N": 3}) == [30, 10, 20]
    assert bound(SERIES, {"x": shuffled, "N": [0, 1, 2]}) == [10, 20, 30]
    assert bound(SERIES, {"x": pd.Series({"b": 2, "a": 1}), "N": ["a", "b", "c"]}) == [1, 2, GAP]
    with pytest.raises(ppl.DataError, match="2004"):
        bound(SERIES, {"x": pd.Series([1, 2], pd.Index([2001, 2004], name="year")), "N": [2001, 2002]})


ODD = [object(), 1j, b"\xff", {1}, [[]], {"a": [1]}, {(1, 2): 3}, [1, [2]], [{}], 10**400, -1, "", iter([1]), len]
ODD += [np.zeros((1, 1, 1)), np.array([1], dtype="m8[ns]"), np.zeros(2, dtype="f8,f8"), pd.DataFrame(), bytearray(2)]
ODD += [
    [None],
    {},
    [],
    NAN,
    float("inf"),
    pd.Series([[1], 2]),
    pl.Series([{"a": 1}]),
    datetime.date(2024, 1, 1),
    [pd.NaT],
]


@pytest.mark.parametrize("model", [SERIES, GRID, RAGGED, LABELS, ppl.parse("node x ~ Poisson(1)")], ids=range(5))
def test_odd_values_give_an_answer_or_an_error_of_ours(model):
    domains = [name for name in "NABDT" if f" in {name}" in model.to_pgm()]
    refused = 0
    for odd in ODD:
        sources = [odd, {"x": odd}, {"x": [odd]}, {"x": [[odd], [1]]}, {"x": {"k": odd}}]
        sources += [{name: value} for name in domains for value in (odd, [odd])]
        sources += [pd.DataFrame({key: [odd, 1] for key in ["x", *domains[:count]]}, dtype=object) for count in (0, 2)]
        calls = [{"data": source} for source in sources]
        calls += [{argument: {key: odd}} for argument in ("do", "likelihood") for key in ("x", "x[0]")]
        for call in calls:
            try:
                model.simulate(**call)
            except ppl.Error:
                refused += 1
    assert refused > 5 * len(ODD)
