"""Fuzzes one reader with atheris: nothing but `ppl.Error` may come out of loading a file.

    python tests/fuzz/fuzz.py pgm FOLDER -max_total_time=600

It needs the extra `fuzz`. The reader is one of `KINDS`, and further options are libFuzzer's. The run goes on after a
fault. It keeps the shortest input of each kind of fault in FOLDER/faults, beside its traceback. Once fixed, that input
belongs in a test.
"""

import re
import resource
import signal
import sys
import traceback
import warnings
from contextlib import suppress
from importlib import import_module
from pathlib import Path

KINDS = ("pgm", "bif", "xmlbif", "net", "xdsl", "uai")
LONGEST_INPUT = 4096
MOST_SECONDS = 10
MOST_MEMORY = 3 << 30
READERS = ("bif", "xmlbif", "hugin", "xdsl", "uai", "importing", "extras")
ODD_NAMES = """
# network title: Odd "names"
# title: Rain; or not
# position: (10, 20)
node `it rains`: bool ~ Bernoulli(0.2)
node n: 1..3 ~ Categorical(match `it rains` {
  true -> [0.2, 0.3, 0.5]
  false -> [1, 0, 0]
})
node wet: {"<5", "a b", dry} ~ Categorical(match n {
  1 -> [0.5, 0.5, 0]
  _ -> [0.1, 0.1, 0.8]
})
observe wet = dry
query P(n | `it rains`)
"""
# What our own writers never write.
FOREIGN = {
    "bif": "variable a { type discrete [2] {x y}; } // c\nvariable b { type discrete [2] {x, y}; property p; }\n"
    "probability (a) { table 0.5 0.5; } /* c */ probability (b | a) { default 0.1, 0.9; (x) 1, 0; }",
    "net": 'net { } % c\ndiscrete node a { subtype = interval; state_values = (0 1 2); states = ("" ""); }\n'
    "node b { subtype = boolean; } potential (a) { data = (1 3); } potential (b | a) { model_data = (); }",
    "xdsl": '<?xml version="1.0" encoding="ISO-8859-1"?><smile><nodes>'
    '<cpt id="a"><state id="x"/><state id="y"/><probabilities>0.5 0.5</probabilities></cpt>'
    '<deterministic id="b"><state id="x"/><state id="y"/><parents>a</parents>'
    "<resultingstates>y x</resultingstates></deterministic>"
    '<noisymax id="c"><state id="x"/><state id="y"/><parents>a b</parents><strengths>0 1 1 0</strengths>'
    "<parameters>0.9 0.1 0 1 0.8 0.2 0 1 0.1 0.9</parameters></noisymax></nodes></smile>",
    "uai": "MARKOV\n2\n2 3\n3\n0\n2 0 0\n2 0 1\n1 2\n4 1 2 3 4\n6 1 2 3 4 5 6\n",
}


class TooSlow(BaseException):
    pass


def load(path):
    """Reads the file, and prints the model or the message."""
    import ppl

    try:
        ppl.load(path).to_pgm()
    except ppl.Error as error:
        error.render()


def write_seeds(kind, folder):
    import ppl

    library = import_module("ppl.library").model_paths().values()
    texts = [ODD_NAMES, *(path.read_text(encoding="utf-8") for path in library)]
    for at, text in enumerate(texts):
        if kind == "pgm":
            (folder / f"{at}.pgm").write_text(re.sub(r"(?m)^#.*\n", "", text), encoding="utf-8")
        elif "match" in text and len(text) < LONGEST_INPUT:
            with suppress(ppl.Error):
                ppl.parse(text).save(folder / f"{at}.{kind}")
    (folder / f"foreign.{kind}").write_text(FOREIGN.get(kind, ""))


def keep(error, content, kind, folder):
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if Path(frame.filename).name != "fuzz.py"]
    last = next(frame for frame in reversed(frames) if "ppl" in Path(frame.filename).parts)
    path = folder / f"{type(error).__name__}-{Path(last.filename).stem}-{last.lineno}.{kind}"
    if not path.exists() or len(content) < path.stat().st_size:
        path.write_bytes(content)
        Path(f"{path}.txt").write_text("".join(traceback.format_exception(error)), errors="backslashreplace")


def main(kind, folder, *options):
    import atheris

    corpus, faults, path = Path(folder, kind), Path(folder, "faults"), Path(folder, f"input.{kind}")
    for each in (corpus, faults):
        each.mkdir(parents=True, exist_ok=True)
    with atheris.instrument_imports(include=["ppl"]):
        for module in ("model", *(f"formats.{reader}" for reader in READERS)):
            import_module(f"ppl.{module}")
    write_seeds(kind, corpus)

    def too_slow(*_):
        raise TooSlow

    def attempt(content):
        path.write_bytes(content)
        signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
        try:
            load(path)
        except (Exception, TooSlow) as error:
            keep(error, content, kind, faults)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    warnings.simplefilter("error", RuntimeWarning)
    signal.signal(signal.SIGVTALRM, too_slow)
    resource.setrlimit(resource.RLIMIT_AS, (MOST_MEMORY, MOST_MEMORY))
    usual = [f"-max_len={LONGEST_INPUT}", f"-artifact_prefix={faults}/", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *usual, *options], attempt)
    atheris.Fuzz()


if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in KINDS:
        sys.exit(__doc__)
    main(*sys.argv[1:])
