"""The `ppl` command."""

import csv
import json
import os
import re
import select
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from ppl.backends.registry import method_names, option_names
from ppl.cli.inputs import call_of
from ppl.cli.main import main
from ppl.cli.parsers import options_of

FINITE = ["burglary", "casino", "ising", "sprinkler", "xor"]
FINITE += ["asia", "boltzmann", "cell_signalling", "go_territory", "phylogeny", "potts"]
STATISTICAL = [
    "change_point",
    "eight_schools",
    "linear_regression",
    "logistic_regression",
    "survival",
    "varying_slopes",
]
LIBRARY = sorted([*FINITE, *STATISTICAL, "bayesian_gaussian", "gaussian", "mixture", "pumps"])
COMMAND = [sys.executable, "-m", "ppl"]
ENDLESS = [*COMMAND, "run", "mixture", "--warmup", "1000000000", "--draws", "10"]


@pytest.fixture
def ppl(capsys, tmp_path, monkeypatch):
    """Runs a command that must end with `status`, and gives what it wrote."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0):
        assert main(arguments) == status
        out, err = capsys.readouterr()
        err = re.sub(r"ppl: compiling .*\n", "", err)
        assert not (out if status else err)
        return err if status else json.loads(out) if "--json" in arguments else out

    return run


def test_models(ppl):
    listed = [line.split()[0] for line in ppl("models").splitlines()]
    assert listed == sorted(listed) == list(ppl("models", "--json")) and set(LIBRARY) <= set(listed)
    assert "let Z = X xor Y" in ppl("models", "xor")


@pytest.mark.parametrize("name", LIBRARY)
def test_every_library_model_under_every_command(ppl, name):
    replies = ppl("run", name, "--json", "--seed", "1")["queries"]
    assert replies
    assert all(reply["converged"] and reply["exact"] == (name in {*FINITE, "gaussian"}) for reply in replies)
    assert ppl("run", name, "--seed", "1").startswith(replies[0]["query"])
    assert ppl("check", name).startswith(f"{name}: ok")
    assert [plan["method"] for plan in ppl("explain", name, "--json")["plans"]] == [one["method"] for one in replies]
    header, *cases = csv.reader(ppl("simulate", name, "-n", "3", "--seed", "1").splitlines())
    assert [len(case) for case in cases] == [len(header)] * 3
    if name not in ("eight_schools", "pumps", "varying_slopes"):
        assert f"log joint {ppl('map', name, '--json')['log_joint']:.6g}" in ppl("map", name)
    else:
        assert "has no maximum" in ppl("map", name, status=1)


def test_queries_come_from_the_options_else_the_file_else_every_node(ppl):
    queries = "-q", "P(Grass = wet)", "-q", "P(Rain, Cloudy | Cloudy)"
    assert ppl("run", "sprinkler", "--method", "enumerate", *queries).splitlines() == [
        "P(Grass = wet) = 0.6471",
        "exact, by enumerate; log evidence 0",
        "",
        "P(Rain, Cloudy | Cloudy)",
        "Rain   Cloudy  probability",
        "false  false        0.0000",
        "false  true         0.2000",
        "true   false        0.0000",
        "true   true         0.8000",
        "exact, by enumerate; log evidence -0.693147",
    ]
    assert ppl("run", "sprinkler", "--json")["queries"][0]["probs"] == pytest.approx([0.570, 0.430], abs=5e-4)
    Path("m.pgm").write_text("node a ~ Bernoulli(0.3); node b ~ Bernoulli(0.6); node c ~ Bernoulli(0.5)")
    marginals = ppl("run", "m.pgm", "--set", "b=true", "--json")["marginals"]
    assert {name: found["mean"] for name, found in marginals.items()} == pytest.approx({"a": 0.3, "c": 0.5})


def test_set_overrides_the_files(ppl):
    Path("rolls.csv").write_text("roll\n1\n2\n")
    Path("start.json").write_text('{"start": [0.5, 0.5]}')

    def rolls(*options):
        given = ["--data", "rolls.csv", "--data", "start.json", *options]
        return ppl("run", "casino", *given, "-t", "roll", "--json")["marginals"]["roll"]["mean"]

    assert rolls() == [1, 2]
    assert rolls("--set", "roll=[3, 4, 5]") == [3, 4, 5]
    assert rolls("--set", "roll[1]=6") == [1, 6]
    assert rolls("--set", "roll=[null, null]", "--set", "die=[fair, loaded]") == pytest.approx([3.5, 4.5])


def test_do(ppl):
    assert "= 0.5000" in ppl("run", "sprinkler", "-q", "P(Rain = true)", "--do", "Sprinkler=true")


def test_out_picks_its_format_by_extension(ppl):
    for name in ("a.json", "a.csv", "a.txt"):
        assert ppl("run", "casino", "--set", f"roll={[6] * 50}", "--out", name) == ""
    probs = json.loads(Path("a.json").read_text())["queries"][0]["probs"]
    rows = list(csv.DictReader(Path("a.csv").read_text().splitlines()))
    assert [float(row["probability"]) for row in rows] == [chance for row in probs for chance in row]
    assert (rows[-1]["name"], rows[-1]["state"]) == ("die[49]", "loaded")
    assert Path("a.txt").read_text() == ppl("run", "casino", "--set", f"roll={[6] * 50}", "--all")
    ppl("map", "sprinkler", "--set", "Cloudy=1", "--out", "best.csv")
    assert Path("best.csv").read_text() == "name,value\nSprinkler,false\nRain,true\nGrass,wet\n"


def test_out_never_overwrites_an_input(ppl):
    files = {"m.pgm": "node x ~ Bernoulli(0.5)", "d.csv": "x\n1\n", "other.pgm": ""}
    for name, text in files.items():
        Path(name).write_text(text)
    Path("link.txt").symlink_to("m.pgm")
    for out, fault in {"m.pgm": "the model", "link.txt": "the model", "./d.csv": "a data", "other.pgm": ".pgm"}.items():
        assert fault in ppl("run", "m.pgm", "--data", "d.csv", "--out", out, status=1)
    assert {name: Path(name).read_text() for name in files} == files
    assert "a data" in ppl("run", "m.pgm", "--partitions", "d*.csv", "--out", "d.csv", status=1)
    assert ppl("run", "m.pgm", "--out", "plain") == ""


@pytest.mark.parametrize("flag", ["--set", "--do"])
def test_an_array_resizes_a_simulated_library_model(ppl, flag):
    assert ppl("simulate", "casino", flag, "roll=[6,6,6]").splitlines()[0].count("die[") == 3


@pytest.mark.parametrize(
    ("text", "status"),
    [
        ("data p = 0.3; node b ~ Bernoulli(p * 4)", 1),
        ("data p = 0.3; node b ~ Bernoulli(p * 4); query P(b)", 1),
        ("data p[N] = [0.3]; node b[N] ~ Bernoulli(p * 4)", 1),
        ("data p = 0.2; node b ~ Bernoulli(p * 4)", 0),
        ("data p; node b ~ Bernoulli(p * 4)", 0),
        ("node b[N] ~ Bernoulli(0.5)", 0),
        ("plate d in 2 { plate n in T[d] { node b[d, n] ~ Bernoulli(0.5) } }", 0),
        ("node b ~ Bernoulli(0.5); observe b", 0),
    ],
)
def test_check_uses_defaults_that_complete_a_model(ppl, text, status):
    Path("m.pgm").write_text(text)
    assert ("1.2" if status else "ok") in ppl("check", "m.pgm", status=status)


def test_a_simulated_case_reads_back_as_data(ppl):
    Path("m.pgm").write_text(
        'node s[4]: {"+", "-ve", "a,b"} ~ Categorical([0.3, 0.3, 0.4]); node x[2, 2] ~ Normal(0, 1)'
    )
    ppl("simulate", "m.pgm", "--seed", "3", "--out", "case.csv")
    again = ppl("simulate", "m.pgm", "--data", "case.csv", "--json")
    assert again == ppl("simulate", "m.pgm", "--seed", "3", "--json")


def test_a_label_is_not_written_as_a_formula(ppl):
    Path("m.pgm").write_text('node s: {"=1+1"}')
    assert ppl("simulate", "m.pgm") == "s\n'=1+1\n"


def test_a_short_run_warns_on_standard_error(capsys):
    assert main(["run", "gaussian", "--method", "gibbs", "--draws", "10", "--json"]) == 0
    out, err = capsys.readouterr()
    assert json.loads(out)["queries"][0]["converged"] is False
    assert "warning: `gibbs` did not converge" in err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("run xor --set X", "error: `--set` takes NAME=VALUE, not `X`\n"),
        ("run xor -q P(X) -t Y", "error: give either queries or targets, not both\n"),
        ("models xro", "error: there is no library model `xro`\nhelp: did you mean `xor`?\n"),
        ("explain xor --out a.csv", "error: `--out` cannot write a .csv file\nhelp: end its name in .json or .txt\n"),
        ("run absent.pgm", "error: cannot read absent.pgm: No such file or directory\n"),
        ("run xor --out .", "error: cannot write .: Is a directory\n"),
        ("check xor --set x=1", "error: the data has `x`, which names nothing in the model\nhelp: did you mean `X`?\n"),
    ],
)
def test_mistakes(ppl, arguments, message):
    assert ppl(*arguments.split(), status=1) == message


def test_check_points_at_the_line(ppl):
    Path("m.pgm").write_text("node x ~ Normal(0, 1)\nnode y ~ Normal(z, 1)\n")
    assert ppl("check", "m.pgm", status=1).startswith("m.pgm:2:17: error: ")


def test_a_small_exact_run_loads_no_compiler():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ppl", "run", "burglary"], capture_output=True, text=True
    )
    packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert (done.returncode, "0.1761" in done.stdout, "numpy" in packages) == (0, True, True)
    assert not packages & {"numba", "llvmlite", "scipy", "pandas"}


def test_output_is_utf8_in_any_locale(tmp_path):
    (tmp_path / "m.pgm").write_text("node θ ~ Bernoulli(0.5)", encoding="utf-8")
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([*COMMAND, "run", tmp_path / "m.pgm"], capture_output=True, env=environment)
    assert "θ" in done.stdout.decode()


def test_a_reader_that_leaves_early_is_no_error():
    with subprocess.Popen(
        [*COMMAND, "simulate", "xor", "-n", "50000"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")
def test_long_work_shows_a_bar_and_stops_on_ctrl_c():
    terminal, screen = os.openpty()
    # A shell's background job would pass on an ignored SIGINT.
    process = subprocess.Popen(
        ENDLESS, stdout=subprocess.PIPE, stderr=screen, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )

    def read_until(text):
        shown = b""
        while text not in shown:
            assert select.select([terminal], [], [], 120)[0], shown
            shown += os.read(terminal, 4096)
        return shown

    try:
        assert b"[...." in read_until(b"%")
        process.send_signal(signal.SIGINT)
        assert read_until(b"interrupted").rstrip().endswith(b"\r\x1b[Kinterrupted")
        assert (process.communicate(timeout=60)[0], process.returncode) == (b"", 130)
    finally:
        process.kill()
        os.close(terminal)
        os.close(screen)


def test_data_may_follow_the_model(ppl):
    Path("grass.json").write_text('{"Grass": "wet"}')
    Path("sky.csv").write_text("Cloudy\nfalse\n")
    for command in ("run", "map", "check"):
        expected = ppl(command, "sprinkler", "--data", "grass.json", "--data", "sky.csv")
        assert ppl(command, "sprinkler", "grass.json", "sky.csv") == expected != ppl(command, "sprinkler")


def test_a_fitted_model_keeps_the_size_that_it_was_given(ppl):
    Path("die.pgm").write_text("data K = 2; param p[K]: simplex; node x[N] ~ Categorical(p)")
    ppl("fit", "die.pgm", "--set", "K=3", "--set", "x=[0,1,2,2]", "--out", "fitted.pgm")
    assert Path("fitted.pgm").read_text().startswith("data K = 3\n")
    assert "= 0.5" in ppl("run", "fitted.pgm", "--set", "N=1", "-q", "P(x[0] = 2)")


def test_a_reader_that_leaves_costs_no_picture(ppl, monkeypatch):
    def leave(*_):
        raise BrokenPipeError

    monkeypatch.setattr("ppl.cli.output.write", leave)
    ppl("run", "sprinkler", "--plot", "lawn.dot", "--plot-kind", "network")
    assert "Sprinkler" in Path("lawn.dot").read_text()


@pytest.mark.parametrize("verb", ["run", "explain", "simulate", "predict", "forecast", "draw", "topics"])
def test_every_option_of_a_method_reaches_it(verb):
    names = {"seed", "threads", *(name for method in method_names() for name in option_names(method))}
    for name in names - {"filtered", "steps", "proposals", "scan", "block", "checks", "metric"}:
        call = call_of(options_of([verb, "xor", f"--{name.replace('_', '-')}", "3"]))
        assert {**vars(call), **call.options}[name] in (3, "3", ["3"])


def test_soft_evidence_a_seed_for_map_and_a_start_for_markov(ppl):
    Path("m.pgm").write_text("node A ~ Bernoulli(0.3)")
    assert "= 0.6316" in ppl("run", "m.pgm", "-q", "P(A = true)", "--likelihood", "A=[0.2,0.8]")
    assert "true" in ppl("map", "m.pgm", "--likelihood", "A=[0.2,0.8]", "--seed", "1", "--threads", "1")
    assert ppl("markov", "casino", "--start", "loaded", "--step", "1", "--json")["step 1"] == pytest.approx([0.1, 0.9])


def test_a_fit_is_not_started_if_it_cannot_be_saved(ppl):
    assert "there is no folder" in ppl("fit", "casino", "--out", "nowhere/fitted.pgm", status=1)
