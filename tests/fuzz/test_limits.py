"""Input past each limit in docs/limits.md is refused, in a process with little memory and time."""

import gzip
import io
import json
import subprocess
import sys
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest
from pyarrow import parquet

import ppl
from ppl.data import limits

CAPPED = """
import json, resource, sys
import ppl, ppl.topics
if sys.argv[2] == "parquet":
    import pyarrow.parquet
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + int(sys.argv[3]),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
infer = ppl.parse("node m ~ Normal(0, 1); node y[N] ~ Normal(m, 1)").infer
for call in json.loads(sys.argv[1]):
    try:
        eval(call)
        print("accepted")
    except ppl.Error as error:
        print(type(error).__name__, repr(error.message))
"""
SHEET = "xl/worksheets/sheet1.xml"
LAUGHS = '<!ENTITY e0 "ha">' + "".join(f'<!ENTITY e{at + 1} "{f"&e{at};" * 10}">' for at in range(9))
COUNTS = """
node p[words] ~ Dirichlet(1)
plate d in docs { data n[d]: count; node w[d, words] ~ Multinomial(n[d], p) }
"""
capped = pytest.mark.skipif(sys.platform != "linux", reason="the caps are Linux's")


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Takes each call beside a part of its refusal."""
    monkeypatch.chdir(tmp_path)

    def run(cases, memory=400 << 20, needs=""):
        command = [sys.executable, "-c", CAPPED, json.dumps(list(cases)), needs, str(memory)]
        done = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
        found = zip(cases.items(), done.stdout.splitlines(), strict=True)
        assert not "\n".join(f"{call}: {line}" for (call, expected), line in found if expected not in line)

    return run


def write(name, content):
    with open(name, "wb") as file:
        file.write(content.encode() if isinstance(content, str) else content)


def sparse(name, size):
    with open(name, "wb") as file:
        file.truncate(size)


def zip_of(name, members, method=zipfile.ZIP_DEFLATED, declared=None):
    """`declared` has sizes to claim in place of the true ones."""
    with zipfile.ZipFile(name, "w", method) as archive:
        for member, content in members.items():
            archive.writestr(member, content)
        for member, size in (declared or {}).items():
            archive.getinfo(member).file_size = size


def workbook(name, change=lambda sheet: sheet, **options):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for row in (["y"], [1.5]):
        book.active.append(row)
    book.save(stream)
    with zipfile.ZipFile(stream) as archive:
        members = {member: archive.read(member) for member in archive.namelist()}
    zip_of(name, members | {SHEET: change(members[SHEET].decode())}, **options)


@capped
def test_refusals(check):
    sparse("long.bif", (1 << 30) + 1)
    for name in ("long.csv", "long.npy", "long.ppl", "long.topics", "long.txt"):
        sparse(name, (16 << 30) + 1)
    for name in ("bomb.npz", "zip.npy", "bomb.topics"):
        zip_of(name, {"y.npy": ""}, declared={"y.npy": 3 << 30})
    zip_of("arrays.ppl", {"arrays/0.npy": ""}, declared={"arrays/0.npy": 17 << 30})
    zip_of("text.ppl", {"result.json": ""}, declared={"result.json": 257 << 20})
    zip_of("bzip.npz", {"y.npy": ""}, zipfile.ZIP_BZIP2)
    workbook("bomb.xlsx", declared={SHEET: 257 << 20})
    workbook("laughs.xlsx", lambda sheet: f"<!DOCTYPE worksheet [{LAUGHS}]>{sheet}")
    workbook("wide.xlsx", lambda sheet: f"<!DOCTYPE worksheet [{LAUGHS}]>{sheet}".encode("utf-16"))
    write("laughs.xdsl", f"<!DOCTYPE smile [{LAUGHS}]><smile>&e9;</smile>")
    write("outer.xmlbif", '<!DOCTYPE BIF [<!ENTITY e SYSTEM "laughs.xdsl">]><BIF>&e;</BIF>')
    write("deep.xmlbif", "<a>" * 100_000)
    write("deep.json", "[" * 100_000)
    write("blank.csv", "y," + ",".join(f"c{at}" for at in range(999)) + "\n" * 100_000 + "1," * 999 + "1\n")
    write("keys.json", json.dumps([{f"c{at}": 1} for at in range(9000)]))
    write("vast.uai", "MARKOV 2 100000 100000 1 2 0 1 10000000000")
    write("wide.uai", f"MARKOV 61 {'1 ' * 61} 1 61 {' '.join(map(str, range(61)))} 1 1")
    write("cases.pgm", "node a: 1..9000; node b: 1..9000; factor match a, b { _, _ -> 1 }")
    write("subjects.pgm", f"node a: 1..1; factor match {'a, ' * 60}a {{ {'_, ' * 60}_ -> 1 }}")
    write("plates.pgm", f"plate {', '.join(f'i{at} in 1' for at in range(61))} {{ factor 2 }}")
    write("sum.pgm", f"let x = sum({', '.join(f'i{at} in 1' for at in range(61))}: 1)")
    write("tokens.ldac", "1 0:1073741825")
    write("words.ldac", "1 33554432:1")
    check(
        {
            "ppl.load('long.bif')": "ModelError 'long.bif is over 1 GiB",
            "infer('long.csv')": "DataError 'long.csv is over 16 GiB",
            "infer('long.npy')": "is over 16 GiB",
            "ppl.reopen('long.ppl')": "is over 16 GiB",
            "ppl.topics.load('long.topics')": "is over 16 GiB",
            "infer('bomb.npz')": "unpacks to over 2 GiB",
            "infer('zip.npy')": "unpacks to over 2 GiB",
            "ppl.topics.load('bomb.topics')": "unpacks to over 2 GiB",
            "ppl.reopen('arrays.ppl')": "unpacks to over 16 GiB",
            "ppl.reopen('text.ppl')": "unpacks to over 256 MiB",
            "infer('bzip.npz')": "compressed by a method that is not supported",
            "infer('bomb.xlsx')": "unpacks to over 256 MiB",
            "infer('laughs.xlsx')": "entities are not supported",
            "infer('wide.xlsx')": "entities are not supported",
            "ppl.load('laughs.xdsl')": "entity `e0` is not supported",
            "ppl.load('outer.xmlbif')": "entity `e` is not supported",
            "ppl.load('deep.xmlbif')": "nested over 1,000 deep",
            "infer('deep.json')": "DataError 'deep.json is nested too deeply",
            "infer('blank.csv')": "leave out over 67,108,864 cells",
            "infer('keys.json')": "leave out over 67,108,864 cells",
            "ppl.load('vast.uai')": "over 67,108,864 entries",
            "ppl.parse('let x = ' + '(' * 10**7)": "nested over 10,000 deep",
            "ppl.parse('let x = ' + 'abs(' * 2000 + '1' + ')' * 2000)": "nested too deeply",
            "ppl.parse('node x[' + '1, ' * 60 + '1] ~ Bernoulli(0.5)')": "61 axes; the limit is 60",
            "ppl.parse('let x = ' + '[' * 70 + '1' + ']' * 70)": "61 axes; the limit is 60",
            "ppl.load('subjects.pgm')": "61 axes; the limit is 60",
            "ppl.load('plates.pgm')": "61 axes; the limit is 60",
            "ppl.load('sum.pgm')": "61 axes; the limit is 60",
            "ppl.load('wide.uai')": "over 61 variables; the limit is 60",
            "ppl.load('cases.pgm')": "over 67,108,864 cases",
            "ppl.topics.read('long.txt')": "DataError 'long.txt is over 16 GiB",
            "ppl.topics.read('tokens.ldac')": "Intractable 'the corpus has 1,073,741,825 tokens",
            "ppl.topics.read('words.ldac')": "Intractable 'the corpus has 33,554,433 words",
            "ppl.parse('node x: 1..3000000000')": "too large for a domain",
            "ppl.parse('node x[3000000000] ~ Bernoulli(0.5)')": "too large for a domain",
            "ppl.parse('node x[65536, 65536, 65536, 65536] ~ Bernoulli(0.5)').infer()": "the limit is 1,073,741,824",
            "ppl.parse('data N: int; node x[N] ~ Bernoulli(0.5)').infer({'N': 10**15})": "the limit is 1,073,741,824",
            "ppl.parse('node x ~ Normal(0, 1)').simulate(n=10**10)": "over 1,073,741,824 values",
        }
    )


@capped
@pytest.mark.slow
def test_refusals_that_take_some_reading(check):
    for name in ("bomb.pgm.gz", "bomb.csv.gz"):
        write(name, gzip.compress(bytes(16 << 20)) * 100)
    workbook("liar.xlsx", lambda sheet: sheet + " " * (64 << 20), declared={SHEET: 100})
    workbook("far.xlsx", lambda sheet: sheet.replace('r="2"', 'r="2000000000"'))
    workbook("corner.xlsx", lambda sheet: sheet.replace('r="2"', 'r="1000000"').replace('"A1"', '"XFD1"'))
    write("wide.pgm", "node x[40] ~ Bernoulli(0.5)\nquery P(" + ", ".join(f"x[{at}]" for at in range(40)) + ")")
    check(
        {
            "ppl.load('bomb.pgm.gz')": "ModelError 'bomb.pgm.gz unpacks to over 256 MiB",
            "infer('bomb.csv.gz')": "DataError 'bomb.csv.gz unpacks to over 256 MiB",
            "infer('liar.xlsx')": "as a workbook",
            "infer('far.xlsx')": "over 1,048,576 rows",
            "infer('corner.xlsx')": "over 67,108,864 cells",
            "(model := ppl.load('wide.pgm')).query(model.queries[0])": "Intractable",
            "infer({'y': [1]}, method='gibbs', draws=10**10)": "over 1,073,741,824 draws",
            "infer({'y': [1]}, method='nuts', draws=10**10)": "over 1,073,741,824 draws",
        },
        memory=1 << 30,
    )


@capped
@pytest.mark.slow
def test_refusals_of_methods(check):
    write("factor.pgm", "node a: 1..20000; node b: 1..20000; factor 1 + sin(a * b)^2")
    write("joint.pgm", "node a: 1..3000; node b: 1..3000")
    write("clique.pgm", "node x[32]: bool\nplate i in 32, j in 32 { factor if x[i] == x[j] then 2 else 1 }")
    write("means.pgm", "node m ~ Normal(0, 1); node x[1000] ~ Normal(m, 1); node y ~ Bernoulli(logit = m)")
    write("rows.pgm", "node a ~ Bernoulli(0.5); node b ~ DiscreteUniform(1..60000)")
    write("counts.pgm", COUNTS)
    write("counts.ldac", "1 99999:1\n" * 2000)
    check(
        {
            "ppl.load('factor.pgm').infer(method='junction-tree')": "needs a table of 4e+08 cells",
            "ppl.load('joint.pgm').query('P(a, b)')": "over 4,194,304 cases",
            "ppl.load('clique.pgm').infer(method='junction-tree')": "max_memory",
            "infer({'y': [1]}, method='gibbs', chains=10001)": "10,000",
            "ppl.load('means.pgm').infer({'y': 0}, method='variational').simulate(n=10**6)": "268,435,456",
            "ppl.load('means.pgm').infer({'y': 0}, method='ep').simulate(n=10**7)": "1,073,741,824",
            "ppl.load('rows.pgm').predict({'a': [True] * 10000}, 'b')": "536,870,912",
            "ppl.load('counts.pgm').infer(ppl.topics.read('counts.ldac'))": "the limit is 134,217,728",
        },
        memory=1 << 30,
    )


@capped
@pytest.mark.slow
def test_parquet(check):
    zeros = pa.table({"y": np.zeros(1 << 24, np.int32)})
    with parquet.ParquetWriter("runs.parquet", zeros.schema) as writer:
        for _ in range(17):
            writer.write_table(zeros)
    # Copied for each row, this one text would take 100 GB.
    text = pa.DictionaryArray.from_arrays(np.zeros(1_000_000, np.int32), ["x" * 100_000])
    parquet.write_table(pa.table({"y": np.ones(len(text)), "spare": text}), "text.parquet", store_schema=False)
    cases = {"infer('runs.parquet')": "unpacks to over 2 GiB", "infer('text.parquet')": "accepted"}
    check(cases, memory=2 << 30, needs="parquet")


@capped
@pytest.mark.slow
def test_damaged_parquet_never_ends_the_process(check):
    stream, cases = io.BytesIO(), {}
    parquet.write_table(pa.table({"y": [1.0, 2.0], "g": ["a", "b"]}), stream, store_schema=False)
    whole = stream.getvalue()
    for at in range(len(whole)):
        for byte in (0, 0xFF):
            write(f"{at}-{byte}.parquet", whole[:at] + bytes([byte]) + whole[at + 1 :])
            cases[f"infer('{at}-{byte}.parquet')"] = ""
    check(cases, memory=2 << 30, needs="parquet")


def test_parquet_text_in_a_delta_encoding(tmp_path):
    table, path = pa.table({"y": ["a", "b", "b"]}), tmp_path / "delta.parquet"
    parquet.write_table(table, path, use_dictionary=False, column_encoding={"y": "DELTA_BYTE_ARRAY"})
    model = ppl.parse("plate i in N { node y[i]: {a, b} ~ Categorical([0.2, 0.8]) }")
    assert model.infer(path).log_evidence == pytest.approx(np.log(0.2 * 0.8 * 0.8))


def test_a_larger_file_may_unpack_further(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MOST_TEXT", 100)
    text = "".join(f"node x{at} ~ Bernoulli(0.5)\n" for at in range(50))
    write(path := tmp_path / "model.pgm.gz", gzip.compress(text.encode()))
    assert ppl.load(path) == ppl.parse(text)


def test_a_stream_of_unknown_length():
    assert limits.read_at_most(io.BytesIO(b"abc"), 3) == b"abc"
    assert limits.read_at_most(io.BytesIO(b"abcd"), 3) is None


@pytest.mark.parametrize(
    ("opener", "closer", "times"),
    [("abs(", ")", 100), ("1 * (0 + ", ")", 50), ("if a > 0 then (", ") else 1", 100), ("(", ")", 1000)],
)
def test_the_nesting_that_is_promised(opener, closer, times):
    model = ppl.parse(f"data a = 0.5\nlet x = {opener * times}a{closer * times}")
    assert ppl.parse(model.to_pgm()).infer(targets="x")["x"].mean == 0.5


def test_the_most_axes():
    mean = ppl.parse(f"node x[{', '.join('1' * 60)}] ~ Bernoulli(0.25)").infer()["x"].mean
    assert mean.ndim == 60
    assert mean.item() == pytest.approx(0.25)
