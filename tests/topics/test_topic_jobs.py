"""From a corpus to topics, new documents, scores and trends, against closed forms and planted topics."""

import csv
import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from scipy.special import gammaln, softmax

import ppl
from ppl import library
from ppl.cli.main import main
from ppl.topics import fit, load, read

PHI = np.array([[0.5, 0.3, 0.1, 0.1], [0.1, 0.1, 0.2, 0.6]])
VOCABULARY = ["ash", "elm", "cod", "eel"]
DOCUMENTS = [["ash", "elm", "ash"], [], ["eel", "cod", "ash", "eel"], ["elm", "ash"]]
CORPUS = read(
    DOCUMENTS, vocabulary=VOCABULARY, columns={"date": ["1991-05-01", "1995-01-01", "2004-02-03", "1999-09-09"]}
)
KNOWN = f"domain T = 2; data f[T, V] = {PHI.tolist()}\n"
CLASSES = ppl.parse(
    KNOWN + "data p[T] = [0.3, 0.7]\n"
    "plate d in D { node c[d] ~ Categorical(p); plate n in N[d] { node x[d, n] ~ Categorical(f[c[d]]) } }"
)
SPELLINGS = {
    "nested": """plate d in D { node s[d, T] ~ Dirichlet(0.5)
        plate n in N[d] { node t[d, n] ~ Categorical(s[d]); node x[d, n] ~ Categorical(f[t[d, n]]) } }""",
    "apart": """node s[D, T] ~ Dirichlet(0.5)
        plate a in D, b in N[a] { node x[a, b] ~ Categorical(logits=log(f[t[a, b]])) }
        plate d in D, n in N[d] { node t[d, n] ~ Categorical(s[d]) }""",
    "flat": """node s[D, T] ~ Dirichlet(0.5)
        plate i in N { data of[i]: D; node t[i] ~ Categorical(s[of[i]]); node x[i] ~ Categorical(f[t[i]]) }""",
    "summed": """plate d in D { node s[d, T] ~ Dirichlet(0.5)
        plate n in N[d] { node x[d, n] ~ Categorical(s[d] @ f) } }""",
}
THEMES = [{"money", "loan", "rate"}, {"river", "stream", "boat"}, {"song", "band", "drum"}]
MODELS = ["lda", "author_topic", "naive_bayes", "supervised_topics", "correlated_topics", "dynamic_topics"]


def columns_of(words):
    return PHI[:, [VOCABULARY.index(word) for word in words]]


def class_posterior(words):
    joint = [0.3, 0.7] * columns_of(words).prod(axis=1)
    return joint / joint.sum()


def mean_shares(words):
    """By a sum over every assignment of topics to the words."""
    total = np.zeros(2)
    for topics in product(range(2), repeat=len(words)):
        counts = np.bincount(np.array(topics, dtype=int), minlength=2) + 0.5
        total += columns_of(words)[list(topics), range(len(words))].prod() * np.exp(gammaln(counts).sum()) * counts
    return total / total.sum()


@pytest.fixture(scope="module")
def classes():
    return fit(CORPUS, CLASSES)


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize(
    "spelling", ["nested", "flat", *(pytest.param(name, marks=pytest.mark.slow) for name in ("apart", "summed"))]
)
def test_any_spelling_gives_the_exact_shares(spelling):
    topics = fit(CORPUS, ppl.parse(KNOWN + SPELLINGS[spelling]), seed=1)
    assert topics.words == pytest.approx(PHI)
    assert topics.top_words(2) == [["ash", "elm"], ["eel", "cod"]]
    assert topics.shares == pytest.approx(np.array(list(map(mean_shares, DOCUMENTS))), abs=0.03)
    assert [row.tolist() for row in topics.assignments] == [[0, 0, 0], [], [1, 1, 0, 1], [0, 0]]
    new = topics.infer(["Eel, zebra and EEL", "zebra"], seed=1)
    assert new.shares == pytest.approx(np.array([mean_shares(["eel", "eel"]), [0.5, 0.5]]), abs=0.03)


def test_many_new_documents_are_judged_as_a_fit_is():
    new = fit(CORPUS, ppl.parse(KNOWN + SPELLINGS["nested"]), seed=1).infer(DOCUMENTS * 300, seed=1)
    assert new.converged and "judged by the log joint" in new.notes[0]
    exact = np.array(list(map(mean_shares, DOCUMENTS)))
    assert new.shares.reshape(300, 4, 2).mean(axis=0) == pytest.approx(exact, abs=0.005)
    assert (new.shares.reshape(300, 4, 2) - exact).std() < 0.03


def test_a_topic_for_each_document(classes):
    assert classes.shares == pytest.approx(np.array(list(map(class_posterior, DOCUMENTS))))
    assert classes.tokens(3) == [(word, 0, pytest.approx(classes.shares[3, 0])) for word in DOCUMENTS[3]]
    assert classes.sizes == pytest.approx([3, 0, 4, 2] @ classes.shares / 9)


def test_a_row_of_counts_for_each_document(classes):
    text = "plate d in D { data n[d]: count; node c[d] ~ Categorical(p); node x[d, V] ~ Multinomial(n[d], f[c[d]]) }"
    topics = fit(CORPUS, ppl.parse(f"{KNOWN}data p[T] = [0.3, 0.7]\n{text}"))
    assert topics.shares == pytest.approx(classes.shares)
    assert topics.words == pytest.approx(PHI)
    assert topics.score(DOCUMENTS) == pytest.approx(classes.score(DOCUMENTS))


def test_topics_made_of_embeddings():
    model = ppl.parse("""
        data u[2, 2] = [[2, 0], [0, 1]]; data e[2, V] = [[1, 0.5, 0, 0], [0, 0, 1, 3]]; data p[2] = [0.5, 0.5]
        plate d in D, n in N[d] { node t[d, n] ~ Categorical(p); node x[d, n] ~ Categorical(logits=u[t[d, n]] @ e) }""")
    assert fit(CORPUS, model).words == pytest.approx(softmax([[2, 1, 0, 0], [0, 0, 1, 3]], axis=1))


@pytest.mark.slow
def test_params_are_estimated_first():
    body = "plate d in D { node c[d] ~ Categorical(p); plate n in N[d] { node x[d, n] ~ Categorical(f[c[d]]) } }"
    topics = fit(CORPUS, ppl.parse(f"{KNOWN}param p[T]: simplex\n{body}"), seed=0)
    likelihoods = np.array([columns_of(words).prod(axis=1) for words in DOCUMENTS])
    grid = np.linspace(0, 1, 2001)
    best = grid[np.log(likelihoods @ [grid, 1 - grid]).sum(axis=0).argmax()]
    assert topics.infer([""]).shares[0] == pytest.approx([best, 1 - best], abs=2e-3)


def test_new_documents_are_judged_by_their_known_words_alone(classes):
    new = classes.infer({"text": ["cod zebra yak", "", "ash"], "c": [0, 0, 1]})
    assert new.shares == pytest.approx(np.array([class_posterior(["cod"]), [0.3, 0.7], class_posterior(["ash"])]))
    assert new.unknown.tolist() == [2, 0, 0]
    assert classes.infer(["zebra"]).shares == pytest.approx(np.array([[0.3, 0.7]]))


def test_completion_scores_only_the_half_that_it_did_not_see(classes):
    score = classes.score([["ash"] * 5 + ["zebra"], ["cod"], ["eel"] * 2])
    logs = 2 * [np.log(class_posterior(["ash"] * 3) @ PHI[:, 0])] + [np.log(class_posterior(["eel"]) @ PHI[:, 3])]
    assert score == pytest.approx((np.exp(-np.mean(logs)), np.mean(logs), 3, 1))


def test_similar_documents(classes):
    roots = np.sqrt(classes.shares)
    assert classes.similar(0) == [(at, pytest.approx(roots[0] @ roots[at])) for at in (3, 2)]
    assert classes.similar("eel cod ash eel", 1) == [(2, pytest.approx(1))]
    for query, message in ((1, "no known word"), ("zebra", "no known word"), (4, "no document 4")):
        with pytest.raises(ppl.DataError, match=message):
            classes.similar(query)


def test_trends_weigh_documents_by_their_length(classes):
    trends, shares = classes.trends("date", 10), classes.shares
    assert (trends.periods, trends.tokens.tolist()) == ([1990, 2000], [5, 4])
    assert trends.shares == pytest.approx(np.array([(3 * shares[0] + 2 * shares[3]) / 5, shares[2]]))
    lines = [axes.lines[0].get_ydata() for axes in trends.plot([1, 0]).figure.axes]
    assert np.array(lines) == pytest.approx(trends.shares.T[::-1])
    assert classes.trends("date").periods == ["1991-05-01", "1999-09-09", "2004-02-03"]


@pytest.mark.slow
def test_authors_periods_and_background_words_are_summed_over():
    model = ppl.parse(f"""
        domain T = 2; domain P = {{old, new}}; domain A = {{ada, ben}}
        data f[P, T, V] = {[PHI.tolist(), PHI[:, ::-1].tolist()]}
        data s[A, T] = [[0.9, 0.1], [0.2, 0.8]]; data common[V] = [0.7, 0.1, 0.1, 0.1]
        plate d in D {{
          data by[d, B[d]]: A; data era[d]: P
          plate n in N[d] {{
            node who[d, n] ~ DiscreteUniform(B[d]); node plain[d, n] ~ Bernoulli(0.25)
            node t[d, n] ~ Categorical(s[by[d, who[d, n]]])
            node x[d, n] ~ if plain[d, n] then Categorical(common) else Categorical(f[era[d], t[d, n]])
          }}
        }}""")
    corpus = CORPUS.with_columns(by=["ada; ben", "ben", "ada", ["ben"]], era=["old", "old", "new", "old"])
    topics = fit(corpus, model)
    exact = topics.posterior["t"].probs
    assert topics.posterior.exact
    assert topics.shares == pytest.approx(np.array([row.mean(axis=0) if len(row) else [0.2, 0.8] for row in exact]))
    assert [token.probability for token in topics.tokens(2)] == pytest.approx(exact[2].max(axis=1))
    assert (topics.top_words(1, era="old"), topics.top_words(1, era="new")) == ([["ash"], ["eel"]], [["eel"], ["ash"]])
    score = topics.score(read([["ash", "ash"]], columns={"by": ["ada"], "era": ["old"]}))
    assert score.perplexity == pytest.approx(1 / (0.25 * 0.7 + 0.75 * (0.9 * 0.5 + 0.1 * 0.1)))


def test_topics_that_follow_each_other():
    chain = (
        "node t[d, n] ~ Categorical(if first(n) then p else move[t[d, n - 1]]); node x[d, n] ~ Categorical(f[t[d, n]])"
    )
    inputs = "data p[T] = [0.5, 0.5]; data move[T, T] = [[0.9, 0.1], [0.1, 0.9]]\n"
    topics = fit(CORPUS, ppl.parse(f"{KNOWN}{inputs}plate d in D, n in N[d] {{ {chain} }}"))
    exact = topics.posterior["t"].probs[2]
    assert topics.shares[2] == pytest.approx(exact.mean(axis=0))
    assert [token.probability for token in topics.tokens(2)] == pytest.approx(exact.max(axis=1))


def test_a_word_that_depends_on_its_neighbour_is_refused():
    text = """node f[2, V, V] ~ Dirichlet(1); data p[2] = [0.5, 0.5]; data q[V] = [0.25, 0.25, 0.25, 0.25]
        plate d in D, n in N[d] { node t[d, n] ~ Categorical(p)
          node x[d, n] ~ Categorical(if first(n) then q else f[t[d, n], x[d, n - 1]]) }"""
    with pytest.raises(ppl.ModelError, match="depends on more than its topic"):
        fit(CORPUS, ppl.parse(text))


def test_a_missing_column_is_named():
    with pytest.raises(ppl.DataError, match="needs `author`, but the documents have no such column"):
        fit(CORPUS, "author_topic")
    rated = ppl.parse(CLASSES.to_pgm() + "plate d in D { node liked[d] ~ Bernoulli(0.2 + 0.5 * c[d]) }")
    assert "no column `liked`" in repr(fit(CORPUS, rated))
    assert "no column" not in repr(fit(CORPUS.with_columns(liked=[1, 0, None, 1]), rated))


def test_top_words_are_drawn(classes):
    axes = classes.plot(2).figure.axes[1]
    assert [label.get_text() for label in axes.get_yticklabels()] == ["eel", "cod"]
    assert [bar.get_width() for bar in axes.patches] == pytest.approx([0.6, 0.2])


def test_saved_topics_answer_as_before(classes):
    again = load(classes.save("kept.topics"))
    assert repr(again) == repr(classes)
    assert again.score(DOCUMENTS) == classes.score(DOCUMENTS)
    assert repr(again.trends("date")) == repr(classes.trends("date"))
    Path("cut.topics").write_bytes(Path("kept.topics").read_bytes()[:-99])
    with pytest.raises(ppl.DataError, match="is damaged"):
        load("cut.topics")


def sample_of(name):
    data = json.loads(library.sample_data(name).read_text())
    inputs = {key: data.pop(key) for key in ("K", "drift") if key in data}
    return read(data.pop("w"), columns=data), inputs


@pytest.mark.parametrize(
    "name", [name if name == "naive_bayes" else pytest.param(name, marks=pytest.mark.slow) for name in MODELS]
)
@pytest.mark.parametrize("method", ["auto", pytest.param("variational", marks=pytest.mark.slow)])
def test_library_models_recover_the_planted_topics(name, method):
    corpus, inputs = sample_of(name)
    topics = fit(corpus, name, data=inputs, method=method, seed=1)
    money, rivers, music = ([theme < set(words) for words in topics.top_words(6)].index(True) for theme in THEMES)
    assert {money, rivers, music} == {0, 1, 2}
    columns = {"author": ["ada", "ben", "zed"], "period": [1, 2, 3]}
    new = topics.infer(read(["money loan rate", "river boat boat", "song tune band"], columns=columns), seed=1)
    assert new.shares.argmax(axis=1).tolist() == [money, rivers, music]
    if name == "supervised_topics":
        assert new.posterior["y"].mean == pytest.approx([2, 0, -2], abs=0.4)
    if name == "dynamic_topics":
        assert "coin" in topics.top_words(5, period=1)[money] and "card" in topics.top_words(5, period=3)[money]
        with pytest.raises(ppl.DataError, match="not fitted for 4 in `periods`"):
            topics.infer(read(["money"], columns={"period": [4]}))


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_library_models_run_on_their_samples(name, capsys):
    assert main(["run", name, "--seed", "1", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["queries"][0]["converged"]


@pytest.mark.parametrize("name", MODELS)
def test_library_models_simulate_a_corpus_of_the_sample_s_size(name, capsys):
    assert main(["simulate", name, "--seed", "1", "--json"]) == 0
    assert [len(cases[0]) for cases in json.loads(capsys.readouterr().out)["w"]] == sample_of(name)[0].lengths.tolist()


@pytest.fixture
def command(capsys):
    CLASSES.save("m.pgm")
    dates = CORPUS.columns["date"]
    Path("c.csv").write_text("date,body\n" + "".join(f"{d},{' '.join(w)}\n" for d, w in zip(dates, DOCUMENTS)))
    Path("v.txt").write_text("\n".join(VOCABULARY))

    def run(*arguments, status=0, corpus=("c.csv", "--text", "body", "--vocab", "v.txt", "--model", "m.pgm")):
        assert main(["topics", *corpus, *arguments]) == status
        out, err = capsys.readouterr()
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


def test_the_command_gives_what_python_does(command, classes):
    assert command("--save", "c.topics", "-n", "2").splitlines()[1].split()[2:] == ["ash", "elm"]
    assert [topic["probabilities"][0] for topic in command("--json")["topics"]] == pytest.approx([0.5, 0.6])
    command("--show", "shares", "--out", "s.csv")
    rows = list(csv.DictReader(Path("s.csv").read_text().splitlines()))
    assert [float(row["topic 1"]) for row in rows] == pytest.approx(classes.shares[:, 1])
    assert rows[1]["date"] == "1995-01-01"
    assert command("--show", "tokens").splitlines()[:2] == ["0: ash/0 elm/0 ash/0", "1:"]
    assert [row["document"] for row in command("--like", "0", "--json")["similar"]] == [3, 2]
    trends = command("--by", "date", "--every", "10", "--show", "trends", "--plot", "t.svg", "--json")
    assert np.array(trends["shares"]) == pytest.approx(classes.trends("date", 10).shares)
    assert "0: ash elm" in Path("t.svg").read_text()
    Path("new.txt").write_text("cod zebra cod\n\n")
    for corpus in ({}, {"corpus": ["c.topics"]}):
        new = command("--new", "new.txt", "--json", **corpus)
        assert np.array(new["shares"]) == pytest.approx(np.array([class_posterior(["cod"] * 2), [0.3, 0.7]]))
        score = command("--score", "new.txt", "--json", **corpus)["score"]
        assert score["perplexity"] == pytest.approx(1 / (class_posterior(["cod"]) @ PHI[:, 2]))
    command("--new", "new.txt", "--out", "new.csv", corpus=["c.topics"])
    assert Path("new.csv").read_text().splitlines()[0] == "document,topic 0,topic 1"
    assert "is fitted already" in command("-k", "3", corpus=["c.topics"], status=1)


def test_the_command_loses_no_input(command):
    before = Path("c.csv").read_text(), Path("v.txt").read_text()
    for name in ("c.csv", "v.txt"):
        assert "would overwrite" in command("--out", name, status=1)
    assert (Path("c.csv").read_text(), Path("v.txt").read_text()) == before
    assert "name it with `--by`" in command("--show", "trends", status=1)
    assert "did you mean `date`" in command("--by", "dates", status=1)
