"""Tables in the files that people have, and columns under other names."""

import datetime
import gzip
import json
import random
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest

import ppl
from ppl.cli.main import main
from ppl.data import delimited
from ppl.data.coding import compact_table
from ppl.data.columns import expanded
from ppl.data.ordering import ascending
from ppl.questions.asking import Call, Question

GAP = -7
# An unobserved element is all but surely GAP, so one simulated case shows what was bound.
SERIES = ppl.parse("plate i in N { node x[i] ~ Normal(-7, 1e-9) }")
GRID = ppl.parse("plate i in A, j in B { node x[i, j] ~ Normal(-7, 1e-9) }")
MIXED = ppl.parse("plate i in N { node x[i] ~ Normal(-7, 1e-9); node town[i] ~ DiscreteUniform(towns) }")
TEXT = ppl.parse("plate s in sentences { plate n in words[s] { node x[s, n] ~ DiscreteUniform(vocab) } }")
BASES = "domain Base = {A, C, G, T}\ndata p[Base] = [1, 1e-15, 1e-15, 1e-15]\n"


def bound(model, data, name="x"):
    found = model.simulate(data, seed=0)[name]
    if isinstance(found, list):
        return [row[0].tolist() for row in found]
    return (found[0].round(6) if found.dtype.kind == "f" else found[0]).tolist()


def names(model, data):
    return [row["name"] for row in model.infer(data, targets="x", method="enumerate").summary().rows]


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="data.csv"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("data.xlsx")
    return "data.xlsx"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_encodings_that_spreadsheets_save(encoding):
    path = saved("Größe in €\r\nx;town\r\n1,5;Zürich\r\n2;São Paulo\r\n".encode(encoding))
    assert (bound(MIXED, path), bound(MIXED, path, "town")) == ([1.5, 2], ["Zürich", "São Paulo"])


def test_another_encoding_may_be_named():
    path = saved("x,town\n1,Москва\n2,Киев\n".encode("cp1251"))
    assert bound(MIXED, ppl.read(path, encoding="cp1251"), "town") == ["Москва", "Киев"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "x\n\nx,note\n1.5,a\n,b\n3,c\n"),
        ("a.csv", "sep=;\nnote;x;\na;1,5\nb;\nc;3\n"),
        ("a.csv", '"the\nnote",x\na,1.5\nb,\nc,3\n'),
        ("a.dat", "note   x\n   a 1.5\n   b  NA\n   c   3\n"),
        ("a.tsv", 'note\tx\n"\t1.5\n"b\t\nc"\t3\n'),
        ("a.jsonl", '{"x": 1.5}\r\n\r\n{"note": "b"}\n{"x": 3}\n'),
    ],
)
def test_more_ways_to_write_a_table(name, text):
    assert bound(SERIES, saved(text, name)) == [1.5, GAP, 3]


def test_a_row_that_only_sounds_like_a_total_stays():
    assert bound(SERIES, saved("firm,x\nBP,1\nShell,2\nTotal,4\n")) == [1, 2, 4]


def test_among_words_a_number_keeps_its_spelling():
    assert bound(TEXT, saved("x\n+1\n1\n\n1.0\none\n")) == [["+1", "1"], ["1.0", "one"]]


def test_a_point_among_semicolons_may_mark_thousands():
    path = saved("x;note\n1.500;a\n12;b\n")
    with pytest.raises(ppl.DataError, match="thousands"):
        bound(SERIES, path)
    assert bound(SERIES, ppl.read(path, decimal=".")) == [1.5, 12]
    assert bound(SERIES, ppl.read(saved("x\n1,500\n12\n"), decimal=",")) == [1.5, 12]
    assert bound(SERIES, saved("x;note\n1.500;a\n0.25;b\n")) == [1.5, 0.25]


def random_file(rng):
    separator, end = rng.choice(",;\t"), rng.choice(["\n", "\n", "\r\n", "\r"])
    pools = {
        "x": ["1", "-2e3", rng.choice(["0.25", "0,25"])] * 9
        + ["", "NA", " 4 ", rng.choice(["nan", "Null", "1.500", "?"])],
        "town": ["Ely", "007", "7", "None", "é"] * 4 + [" Ely", "'=1", rng.choice(["", "NA", 'a"b', "a,b", "a\nb"])],
        "note": ["", "", "a", rng.choice(["b", '"', "c;d"])],
    }
    headers = ["x", *rng.sample(["town", "note", "N"], rng.randrange(4))]
    rng.shuffle(headers)
    key, share = rng.choice(["{}", "{:03}", "2024-01-{:02}"]), rng.choice([0, 0, 0.3, 1])

    def written(cell):
        is_quoted = rng.random() < share or (separator in cell or "\n" in cell) or ('"' in cell and rng.random() < 0.8)
        return '"' + cell.replace('"', '""') + '"' if is_quoted else cell

    lines = ["A title"] * rng.randrange(2) + [separator.join(headers)]
    for row in sorted(range(1, 13), key=lambda row: row + rng.choice([0] * 20 + [5])):
        lines.append(separator.join(written(rng.choice(pools.get(header, [key.format(row)]))) for header in headers))
        lines += [rng.choice(["", "", separator * (len(headers) - 1), " ", "1"])] * (rng.random() < 0.05)
    return end.join(lines) + end * rng.randrange(3)


def test_long_files_are_read_as_short_ones_are(monkeypatch):
    """Each file goes through both parsers."""

    def outcome(path):
        towns = {"towns": ["Ely", "007", "7", "None", "é", "=1", 'a"b', "a,b", "a\nb"]}
        try:
            store = Question(MIXED.compilations, Call([path, towns])).graph.store
        except ppl.Error as error:
            return error.message
        return [list(store.open_domain("N").members), *(str(store.values(node.stored)) for node in store.program.nodes)]

    rng, read_long, taken = random.Random(0), delimited._read_long, []
    monkeypatch.setattr(delimited, "_SAMPLE_ROWS", 3)
    monkeypatch.setattr(delimited, "_read_long", lambda *given: taken.append(read_long(*given)) or taken[-1])
    for _ in range(200):
        path = saved(text := random_file(rng))
        monkeypatch.setattr(delimited, "_LONG_FILE", 1 << 20)
        expected = outcome(path)
        monkeypatch.setattr(delimited, "_LONG_FILE", 0)
        assert outcome(path) == expected, repr(text)
    assert sum(table is not None for table in taken) > 100


@pytest.mark.parametrize("key", ["{}", "{}0", "2024-01-01 00:00:00.{:06}"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_long_file_with_keys(key, step):
    x, towns = np.arange(20_000) / 8, np.array(["Ely", "007", "None"])[np.arange(20_000) % 3]
    frame = pd.DataFrame({"N": [key.format(at + 1) for at in range(x.size)], "x": x, "town": towns, "spare": -x})
    frame[::step].to_csv("long.csv", index=False)
    found = MIXED.simulate("long.csv")
    assert np.array_equal(found["x"][0], x) and np.array_equal(found["town"][0], towns)


@pytest.mark.parametrize("late", [["new", ""], ["exactly8", "exactly8+"], ["a\0"], list(map("k{}".format, range(300)))])
def test_labels_that_first_appear_late_in_a_long_file(late):
    labels = ["a", "é", "ab"] * 100_000 + late
    table = compact_table(saved("k,n\n" + "".join(f"{label},1\n" for label in labels)))
    assert expanded(table.columns[0][1]).tolist() == labels


def test_a_table_is_found_with_no_model():
    table = compact_table(saved("Survey, 2024;;\n\n;a;b\n0;1,5;u\n1;2,5;v\n"))
    assert [(header, list(expanded(cells))) for header, cells in table.columns[1:]] == [
        ("a", ["1,5", "2,5"]),
        ("b", ["u", "v"]),
    ]


def test_a_workbook():
    rows = [["Readings"], [], [" X ", "Town", "N"], [3, "007", datetime.date(2024, 2, 1)], []]
    path = workbook(Notes=[["by hand"]], Data=[*rows, ["1.5", "None", datetime.datetime(2023, 12, 31)]])
    assert (bound(MIXED, path), bound(MIXED, path, "town")) == ([1.5, 3], ["None", "007"])
    path = workbook(First=[["x"], [1]], Second=[["x"], [2], [None], [4]])
    assert bound(SERIES, ppl.read(path, sheet="second")) == [2, GAP, 4]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (lambda: workbook(First=[["x"], [1]], Second=[["x"], [2]]), "several sheets"),
        (lambda: ppl.read(workbook(Data=[["x"], [1]]), sheet="Dta"), "did you mean `Data`"),
        (lambda: workbook(Data=[["x"], [1], ["=A2+1"]]), "cell A3 of .* is a formula"),
        (lambda: workbook(Data=[["x"], ["#DIV/0!"]]), "row 2 of .*#DIV/0!"),
        (lambda: workbook(Data=[["day", "x"], ["a", 1], ["b", 2], [], ["Total", 3]]), "row 5 of .* sums up"),
        (lambda: saved("day,x\n" + "a,1\n" * 70_000 + "Grand total,70000\n\n"), "sums up"),
        (lambda: saved("day;x\na;1,5\nb;2,5\nMean;2\n"), "sums up"),
        (lambda: workbook(), "is empty"),
        (lambda: saved("x\n1\n", "a.xlsx"), "as a workbook"),
        (lambda: saved("x\n1\n", "a.parquet"), "as Parquet"),
        (lambda: ppl.read(saved("flow\n1\n"), {"x": "flwo"}), "did you mean `flow`"),
        (lambda: ppl.read(saved("flow\n1\n"), {"flow": "x"}), "model's name first"),
        (lambda: ppl.read(saved("a,b\n1,2\n"), {"x": ["a", "c"]}), "no column `c`"),
        (lambda: ppl.read(saved("a,b\n1,2\n3,4\n"), {"x": ["a", "b"]}), "is one row"),
        (lambda: ppl.read(saved("1\n2\n"), header=["x", "N"]), "has 1 column"),
        (lambda: ppl.read(saved("1,5\n2,5\n"), header=["x"]), "part columns or mark decimals"),
        (lambda: ppl.read("a.csv", header="x"), "list of names"),
        (lambda: ppl.read("a.csv", ["x"]), "must be a dict"),
        (lambda: saved(">a\nACGT\n", "a.fa"), "no node could hold"),
    ],
)
def test_a_message_names_the_cause(source, message):
    with pytest.raises(ppl.DataError, match=message):
        bound(SERIES, source())


def test_parquet_and_arrow():
    days = pd.Index(pd.to_datetime(["2024-02-01", "2023-12-31", "2024-01-05"]), name="N")
    towns = pd.Categorical(["007", "None", "007"], ["unused", "None", "007"])
    frame = pd.DataFrame({"x": pd.array([3, 1, None], "Int64"), "town": towns, "spare": [[1], [], None]}, days)
    frame.to_parquet("a.parquet")
    for source in ("a.parquet", pa.table(frame), frame):
        assert (bound(MIXED, source), bound(MIXED, source, "town")) == ([1, GAP, 3], ["None", "007", "007"])
    pd.DataFrame({"x": [1.5, None]}).to_parquet("b.parquet")
    assert bound(SERIES, "b.parquet") == [1.5, GAP]


@pytest.mark.parametrize("reader", [str, pd.read_csv, lambda path: pd.read_csv(path).to_dict("list")])
def test_columns_under_other_names(reader):
    source = reader(saved("Flow (m3),x\n2,8\n1,9\n"))
    assert bound(SERIES, ppl.read(source, {"x": "flow (M3)"})) == [2, 1]
    assert bound(GRID, ppl.read(source, {"x": ["x", "Flow (m3)"]})) == [[8, 2], [9, 1]]


def test_columns_that_make_an_axis_give_its_labels():
    model = ppl.parse("plate i in A, j in B { node x[i, j] ~ Bernoulli(0.5) }")
    path = saved("day,u,v\n2024Q2,1,0\n\n2023Q4,0,1\n")
    source = ppl.read(path, {"A": "day", "x": ["v", "u"]})
    assert names(model, source) == ['x["2023Q4", v]', 'x["2023Q4", u]', 'x["2024Q2", v]', 'x["2024Q2", u]']
    assert bound(model, [source, {"B": ["u", "v"]}]) == [[False, True], [True, False]]
    assert bound(model, [source, {"B": 2}]) == [[True, False], [False, True]]


def test_each_column_is_taken_from_the_file_that_has_it():
    files = [saved("year,flow\n2001,2\n2000,1\n"), saved("place,year\nEly,2000\nRye,2001\n", "b.csv")]
    source = ppl.read(files, {"x": "flow", "town": "place", "N": "year"})
    assert (bound(MIXED, source), bound(MIXED, source, "town")) == ([1, 2], ["Ely", "Rye"])


def test_blank_lines_part_the_rows_of_a_ragged_array():
    path = saved(gzip.compress(b'\nHe\tPRON\n"\tPUNCT\n\n\nNo\tINTJ\n,\tPUNCT\n"\tPUNCT\n\n'), "a.tsv.gz")
    assert bound(TEXT, ppl.read(path, header=["x"])) == [["He", '"'], ["No", ",", '"']]
    assert bound(TEXT, saved("x\na\nb\n\nc\n")) == [["a", "b"], ["c"]]


def test_fasta():
    one = ppl.parse(BASES + "plate t in sites { node rich[t] ~ Bernoulli(0.5); node x[t] ~ Categorical(p) }")
    assert "".join(bound(one, saved(">one a phage\r\nGGct\r\nNT\r\n", "a.fa"))) == "GGCTAT"
    many = ppl.parse(BASES + "plate g in genes { plate t in sites[g] { node x[g, t] ~ Categorical(p) } }")
    path = saved(">p\nGT\n\n>q\nC\n", "a.fasta")
    assert bound(many, path) == [["G", "T"], ["C"]]
    assert many.infer(path, method="enumerate").prob("x[q, 0] = C") == 1
    with pytest.raises(ppl.DataError, match="has 2 records"):
        bound(one, path)
    two = ppl.parse(BASES + "node x[N] ~ Categorical(p); node y[N] ~ Categorical(p)")
    with pytest.raises(ppl.DataError, match="several nodes"):
        bound(two, saved(">a\nGT", "a.fa"))
    assert bound(two, ppl.read("a.fa", {"y": "letter"}), "y") == ["G", "T"]


@pytest.mark.parametrize(
    "labels",
    [
        ["1999Q4", "2000Q1", "2000Q3"],
        ["Q4 1999", "Q1 2000", "Q2 2000"],
        ["2023-W52", "2024-W2", "2024-W10"],
        ["2023M12", "2024M2", "2024M10"],
        ["12/2023", "2/2024", "10/2024"],
        ["31-Dec-99", "2-Jan-00", "1-Feb-00"],
        ["12/31/99", "1/2/00", "2/1/00"],
        ["Sun, 31 Dec 2023", "Sept. 2nd, 2024", "2024.10.01"],
        ["1/13/2024 12:30 AM", "1/13/2024 9:00 AM", "1/13/2024 1:00 PM"],
        ["2024-10-27T02:30+02:00", "2024-10-27T02:00+01:00", "2024-10-27T01:45Z"],
    ],
    ids=lambda labels: labels[0],
)
def test_dates_ascend(labels):
    assert ascending("N", [labels[2], labels[0], labels[1]]) == ascending("N", labels[::-1]) == labels


def test_dates_in_doubt():
    newest_first = ["01/03/2024", "02/02/2024", "01/02/2024", "03/01/2024", "02/01/2024"]
    assert ascending("N", newest_first) == newest_first[::-1]
    assert ascending("N", ["Jan 10", "Jan 17", "Feb 14"]) is None
    assert ascending("N", ["24/01/31", "24/02/01", "24/02/02"]) == ["24/01/31", "24/02/01", "24/02/02"]
    assert ascending("N", ["1-Jan-60", "1-Jan-80", "1-Jan-05"]) == ["1-Jan-60", "1-Jan-80", "1-Jan-05"]
    assert ascending("N", ["1-Jan-05", "1-Jan-80", "1-Jan-60"]) == ["1-Jan-60", "1-Jan-80", "1-Jan-05"]
    with pytest.raises(ppl.DataError, match="century"):
        ascending("N", ["1-Jan-60", "1-Jan-80", "1-Jan-61", "1-Jan-81"])


def test_columns_from_the_command_line(capsys):
    def printed(*words):
        assert main([*words, "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    saved("node x[A, B] ~ Normal(0, 1)", "grid.pgm")
    columns = ("--column", "A=year", "--column", "x=u", "--column", "x=v")
    found = printed("simulate", "grid.pgm", "--data", saved("2;1,5;4\n1;2;3\n"), "--header", "year,u,v", *columns)
    assert found["x"] == [[[2, 3], [1.5, 4]]]
    saved("plate i in N { data x[i]; node y[i] ~ Normal(x[i], 1e-9) }", "line.pgm")
    given = ("--data", saved("dose,pain\n1,1\n"), "--new", saved("dose\n5\n", "new.csv"), "--column", "x=dose")
    assert printed("simulate", "line.pgm", *given, "--column", "y=pain")["y"] == [[pytest.approx(5)]]
    found = printed("predict", "sprinkler", workbook(Lawn=[["lawn"], ["wet"]]), "--column", "Grass=lawn", "-t", "Rain")
    assert found["rows"][0]["P(Rain = true)"] == pytest.approx(0.7079, abs=1e-4)


def test_one_column_is_one_feature():
    model = ppl.parse("""node b[features] ~ Normal(0, 1)
    plate i in N { data x[i, features]; node y[i] ~ Normal(b @ x[i], 1) }""")
    assert model.infer(pd.DataFrame({"x": [1, 2], "y": [1, 4]}))["b"].mean == pytest.approx([9 / 6])
    with pytest.raises(ppl.DataError, match="where each row goes"):
        model.infer(pd.DataFrame({"x": [1, 2]}))


def _times(change):
    times = np.datetime64("2020-01-01T00:00") + np.arange(1200) * np.timedelta64(7, "h")
    return change([str(time).replace("T", " ") for time in times])


@pytest.mark.parametrize(
    "change",
    [
        lambda times: times,
        lambda times: times[::-1],
        lambda times: [*times[:600], *times[:599:-1]],
        lambda times: [*times[:-1], times[-1].replace(" ", "T")],
        lambda times: [*times[:-1], times[-1][:10]],
        lambda times: [*times[:-1], times[-2]],
    ],
)
def test_a_long_column_of_times_is_read_as_a_short_one_is(change, monkeypatch):
    model = ppl.parse("plate t in T { node y[t] ~ Normal(0, 1) }")
    path = saved("T,y\n" + "".join(f"{time},{at}\n" for at, time in enumerate(_times(change))))

    def outcome():
        try:
            store = Question(ppl.parse(model.to_pgm()).compilations, Call(path)).graph.store
        except ppl.DataError as error:
            return str(error)
        members = store.open_domain("T").members
        found = members[-1], members[2:4], members.index(members[9]), list(members), hash(members)
        return members, found, store.values(store.program.variables["y"].stored).tolist()

    short = outcome()
    monkeypatch.setattr(delimited, "_LONG_FILE", 0)
    assert outcome() == short


def test_times_become_strings_only_when_they_are_read(monkeypatch):
    monkeypatch.setattr(delimited, "_LONG_FILE", 0)
    path = saved("T,y\n" + "".join(f"{time},1\n" for time in _times(list)))
    model = ppl.parse("plate t in T { node y[t] ~ Normal(0, 1) }")
    members = Question(model.compilations, Call(path)).graph.store.open_domain("T").members
    assert "_strings" not in vars(members)
    assert members[1] == "2020-01-01 07:00"
