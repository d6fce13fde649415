"""Reading corpora, and giving them to models as data."""

import gzip
import json
import random
import re
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import io, sparse

import ppl
from ppl.topics import read

TEXTS = ["The river's BANK, the river!", "", "Money: bank loans; 1999 money"]
WORDS = [["river", "bank", "river"], [], ["money", "bank", "loans", "money"]]
VOCABULARY = ["bank", "loans", "money", "river"]
COUNTS = np.array([[1, 0, 0, 2], [0, 0, 0, 0], [1, 1, 2, 0]])
CSV = 'year,Text\n1990,"The river\'s BANK,\nthe river!"\n,\n1991,\n2003,Money: bank loans; 1999 money\n'
FILES = {
    "lines.txt": "\n".join(TEXTS).encode() + b"\n",
    "windows.txt": b"\xef\xbb\xbf" + "\r\n".join(TEXTS).encode(),
    "wide.txt": "\n".join(TEXTS).encode("utf-16"),
    "lines.txt.gz": gzip.compress("\n".join(TEXTS).encode()),
    "table.csv": CSV.encode(),
    "titled.csv": b"Speeches\n\n" + CSV.encode(),
    "alone.csv": b'text\n"The river\'s BANK, the river!"\n\nMoney: bank loans; 1999 money\n',
    "bare.tsv": b'id\ttext\n1\t"The river\'s BANK, the river!\n2\t\n3\tMoney: "bank" loans; 1999 money\n',
    "rows.jsonl": "\n".join(json.dumps({"text": text}) for text in TEXTS).encode(),
}


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", FILES)
def test_every_file_of_text_gives_the_same_words(name, tmp_path):
    (tmp_path / name).write_bytes(FILES[name])
    corpus = read(name)
    assert list(corpus) == WORDS
    assert list(corpus.vocabulary) == VOCABULARY


@pytest.mark.parametrize(
    "source",
    [
        TEXTS,
        WORDS,
        iter(TEXTS),
        np.array(TEXTS),
        pd.Series([TEXTS[0], None, TEXTS[2]], name="body"),
        pl.Series("body", TEXTS),
        {"text": TEXTS},
        [{"text": text} for text in TEXTS],
        pd.DataFrame({"text": [TEXTS[0], np.nan, TEXTS[2]]}),
        pd.DataFrame({"text": WORDS}),
        pl.DataFrame({"text": TEXTS, "n": [1, 2, 3]}),
    ],
)
def test_every_source_in_memory_gives_the_same_words(source):
    assert list(read(source)) == WORDS


def test_counts_in_every_form(tmp_path):
    (tmp_path / "c.ldac").write_text("2 0:1 3:2\n0\n3 2:2 0:1 1:1\n")
    (tmp_path / "c.dat").write_text("2 0:1 3:2\r\n\r\n3 2:2 0:1 1:1")
    (tmp_path / "c.vocab.txt").write_text("\n".join(VOCABULARY) + "\n\n")
    io.mmwrite("c.mtx", sparse.coo_array(COUNTS))
    sparse.save_npz("c.npz", sparse.csc_matrix(COUNTS))
    corpora = [read(f"c.{kind}") for kind in ("ldac", "dat", "mtx", "npz")]
    corpora += [read(COUNTS, vocabulary=VOCABULARY), read([[3, 0, 3], [], [2, 0, 1, 2]], vocabulary="c.vocab.txt")]
    corpora.append(read(sparse.csr_matrix(COUNTS * 1.0), vocabulary=dict(zip(VOCABULARY[::-1], [3, 2, 1, 0]))))
    for corpus in corpora:
        assert list(map(sorted, corpus)) == list(map(sorted, WORDS))
        assert (corpus.counts().toarray() == COUNTS).all()


def test_splitting_agrees_with_a_plain_pattern():
    rng = random.Random(0)
    texts = ["".join(rng.choices("abcAB  ,.-_\t", k=rng.randrange(40))) for _ in range(200)]
    assert list(read(texts, stop_words=None, min_length=1)) == [re.findall("[a-c]+", text.lower()) for text in texts]


def test_words_of_other_scripts_stay_whole():
    text = "नमस्ते Ὀδυσσεύς cafe\u0301 café don\u2019t o'clock \ufb01sh 3rd covid19 hy\xadphen null NaN"
    words = ["नमस्ते", "ὀδυσσεύς", "café", "café", "o'clock", "fish", "covid19", "hyphen", "null", "nan"]
    assert read([text])[0] == words


def test_pruning_keeps_every_row():
    assert list(read(TEXTS, min_count=2, max_share=0.5)) == [["river", "river"], [], ["money", "money"]]
    assert read(TEXTS, stop_words=["Bank"], lower=False)[0] == ["The", "river", "the", "river"]


def test_parts_of_a_corpus_keep_their_columns():
    corpus = read({"text": [f"w{at} " * at for at in range(20)], "n": range(20)})
    train, test = corpus.split(0.25, seed=1)
    assert (len(train), len(test)) == (15, 5)
    assert sorted([*train.columns["n"], *test.columns["n"]]) == list(range(20))
    for part in (train, test, corpus[3:9], corpus[corpus.lengths % 2 == 0], corpus[[7, 2]]):
        assert list(part) == [[f"w{at}"] * at for at in part.columns["n"]]


@pytest.mark.parametrize(
    ("cells", "every", "periods"),
    [
        (["1999-12-31", "2000-01-08", None], 10, [1990, 2000, None]),
        (["1999-12-31", "2000/1/8", ""], "month", ["1999-12", "2000-01", None]),
        (["31/12/1999", "08/01/2000", "NA"], 1, [1999, 2000, None]),
        (pd.to_datetime(["1999-12-31", "2000-01-08", None]), 1, [1999, 2000, None]),
        (["7", 12.5, 14], 5, [5, 10, 10]),
        (["left", "right", "left"], None, ["left", "right", "left"]),
    ],
)
def test_periods(cells, every, periods):
    assert read(TEXTS).with_columns(when=cells).periods("when", every) == periods


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.ldac", "1 0:1\n2 0:1\n", {}, "line 2: it promises 2 pairs, but has 1"),
        ("a.ldac", "1 0:1\n1 0:1.5\n", {}, "line 2: this is not in the LDA-C format"),
        ("a.ldac", "0\n1 2:1\n", {"vocabulary": ["a", "b"]}, "line 2: there is no word 2"),
        ("a.ldac", "1 0:999999999999\n", {}, "the limit is"),
        ("a.ldac", "1 999999999999:1\n", {}, "the limit is"),
        ("a.ldac", "1 0:1\n", {"vocabulary": ["a", "a"]}, 'lists "a" 2 times'),
        ("a.mtx", "nonsense", {}, "cannot read a.mtx"),
        ("a.csv", "id,body\n1,x\n", {}, "no column `text`.*the columns are id, body"),
        ("a.csv", "id,body\n1,x\n", {"text": "bodi"}, "did you mean `body`"),
        ("a.txt", "x", {"max_share": 50}, "`max_share` must be a share"),
        ("a.txt", "x", {"stop_words": "french"}, "cannot read french"),
    ],
)
def test_bad_files_are_explained(name, content, options, message, tmp_path):
    (tmp_path / name).write_text(content)
    with pytest.raises(ppl.Error, match=f"(?s){message}"):
        read(name, **options)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (COUNTS / 2, "0.5 in row 0, column 0, which is not a count"),
        (["text", ["list"]], "document 0 is a `str`"),
        ([[["deep"]]], "flat list"),
        ([[1.5]], "cannot be a word"),
        (7, "type `int`"),
        ("just some words", "put a text in a list"),
    ],
)
def test_bad_sources_are_explained(source, message):
    with pytest.raises(ppl.DataError, match=message):
        read(source)


NESTED = "plate d in docs { node c[d] ~ Categorical(p); plate n in t[d] { node w[d, n] ~ Categorical(f[c[d]]) } }"
FLAT = "node c[docs] ~ Categorical(p); plate i in t { data of[i]: docs; node w[i] ~ Categorical(f[c[of[i]]]) }"
INPUTS = "data p[2] = [0.4, 0.6]; data f[2, vocab] = [[0.4, 0.1, 0.1, 0.4], [0.3, 0.3, 0.3, 0.1]]\n"


@pytest.mark.parametrize("body", [NESTED, FLAT])
@pytest.mark.parametrize("source", [read(TEXTS), "lines.txt", "table.csv", "c.ldac", pd.DataFrame({"text": TEXTS})])
def test_a_corpus_is_plain_data(body, source, tmp_path):
    for name, content in {**FILES, "c.ldac": b"2 0:1 3:2\n0\n3 2:2 0:1 1:1\n"}.items():
        (tmp_path / name).write_bytes(content)
    joint = [0.4, 0.6] * np.exp(COUNTS @ np.log([[0.4, 0.1, 0.1, 0.4], [0.3, 0.3, 0.3, 0.1]]).T)
    found = ppl.parse(INPUTS + body).infer(source)["c"].probs
    assert found == pytest.approx(joint / joint.sum(axis=1, keepdims=True))


def test_a_table_of_tokens_is_not_taken_for_text(tmp_path):
    (tmp_path / "tokens.txt").write_text("Tokens\ndocs,w,text\na,x,one\na,y,two\nb,z,three\nb,zz,four\n")
    posterior = ppl.parse(INPUTS + NESTED).infer(["tokens.txt", {"vocab": ["x", "y", "z", "zz"]}])
    assert posterior.prob("c[a] == 0") == pytest.approx(0.016 / (0.016 + 0.054))


def test_a_corpus_fills_a_model_with_no_topics():
    model = ppl.parse("data p[V] = [0.1, 0.2, 0.3, 0.4]; plate d in D, n in N[d] { node w[d, n] ~ Categorical(p) }")
    assert model.infer(read(TEXTS)).log_evidence == pytest.approx(COUNTS.sum(axis=0) @ np.log([0.1, 0.2, 0.3, 0.4]))


def test_a_corpus_needs_a_model_with_words():
    with pytest.raises(ppl.ModelError, match="no node for the words"):
        ppl.load("sprinkler").infer(read(TEXTS))


def test_real_corpora(shared):
    folder = shared / "data" / "corpora"
    expected = json.loads((folder / "expected.json").read_text())
    for name in ("ap", "reuters"):
        corpus = read(folder / f"{name}.ldac.gz")
        sizes = len(corpus), len(corpus.vocabulary), corpus.codes.size
        assert sizes == tuple(expected[name][key] for key in ("documents", "vocabulary", "tokens"))
    corpus = read(folder / "sotu.tsv.gz")
    raw = gzip.decompress((folder / "sotu.tsv.gz").read_bytes()).decode().lower()
    assert (len(corpus), len(set(corpus.columns["address"]))) == (24_000, 235)
    assert Counter(corpus.codes.tolist())[corpus.vocabulary.index("tariff")] == len(re.findall(r"\btariff\b", raw))
