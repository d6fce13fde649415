"""`ppl topics`: from a corpus to its topics, and all that follows from them."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ppl
from ppl.arguments import whole
from ppl.cli import output, plots
from ppl.cli.arguments import MANY, NUMBER, SWITCH, WHOLE_NUMBER, add_inference, add_shared
from ppl.cli.inputs import call_of, form_of, headers_of
from ppl.data.headers import Form
from ppl.storage.rendering import Result

if TYPE_CHECKING:
    from ppl.topics import Corpus, Topics

SUMMARY = "find the topics of a corpus, and use them"
_READING = ("stop_words", "min_count", "max_share", "min_length")
# What saved topics have settled.
_FITTING = (*_READING, "keep_case", "topics", "data", "set", "hold_out")


def declare(parser: ArgumentParser) -> None:
    parser.add_argument(
        "corpus", metavar="CORPUS", help="lines of text, a table, LDA-C, a .mtx or .npz matrix, or saved .topics"
    )
    add = parser.add_argument_group("reading").add_argument
    add("--text", metavar="COLUMN", help="a table's column of text (default `text`)")
    add("--vocab", metavar="FILE", help="a word on each line; by default, NAME.vocab.txt beside a file of counts")
    add("--stop-words", metavar="FILE", help="`english` (the default), `none`, or a file of words")
    add("--min-count", **WHOLE_NUMBER, help="leave out words that occur fewer times")
    add("--max-share", **NUMBER, help="leave out words that are in more of the documents")
    add("--min-length", **WHOLE_NUMBER, help="leave out shorter words (default 2)")
    add("--keep-case", **SWITCH, help="do not put words in lower case")
    add = parser.add_argument_group("fitting").add_argument
    add("--model", default="lda", metavar="MODEL", help="a .pgm file or a library model (default lda)")
    add("-k", "--topics", **WHOLE_NUMBER, help="how many topics")
    add("--data", **MANY, metavar="FILE", help="the model's other inputs; may repeat")
    add("--set", **MANY, metavar="NAME=VALUE", help="one more, such as alpha=0.5")
    add("--save", metavar="FILE", help="keep the topics in a .topics file, which can then be given as CORPUS")
    group = parser.add_argument_group("results")
    add = group.add_mutually_exclusive_group().add_argument
    add("--show", choices=("topics", "shares", "tokens", "trends"), help="default topics; with --new, shares")
    add("--like", metavar="DOCUMENT", help="list the documents most like this one: its number from 0, or a text")
    add("--score", metavar="FILE", help="the perplexity of these documents, by completion")
    add("--hold-out", **NUMBER, help="fit without this share of the documents, and score them")
    add = group.add_argument
    add("--new", dest="unseen", metavar="FILE", help="show these documents in place of the corpus")
    add("-n", "--top", type=int, default=10, metavar="N", help="how many words or documents to list (default 10)")
    add("--by", metavar="COLUMN", help="the dates, numbers or groups for trends; it also gives a model's `period`")
    add("--every", metavar="SPAN", help="the length of a period: a number, of years for dates, or `month`")
    add("--plot", metavar="FILE", help="draw the top words, or with --by the trends, in a .svg, .png or .pdf file")
    add_shared(group, "--all")
    output.add_options(parser)
    add_inference(parser)


def _check(options: Namespace) -> None:
    """Before the fit, which may be long."""
    from ppl.topics.storage import checked_path

    whole("--top", options.top)
    for flag, is_given in (("--every", options.every), ("trends", options.show == "trends")):
        if is_given and not options.by:
            raise ppl.Error(f"`{flag}` needs a column of dates, numbers or groups", help="name it with `--by`")
    if options.unseen and (options.like or options.score or options.hold_out):
        raise ppl.Error("`--new` cannot go with `--like`, `--score` or `--hold-out`")
    if options.plot:
        from ppl.pictures.chart import Chart, require_matplotlib

        plots.check_picture(options.plot, Chart.formats, options)
        require_matplotlib()
    for written in filter(None, (options.out, options.save and checked_path(options.save))):
        output.check_destination(written, options, [_vocabulary_beside(options.corpus)])


def _vocabulary_beside(corpus: str) -> Path | None:
    from ppl.data.corpora.counts import vocabulary_beside

    return vocabulary_beside(Path(corpus)) if Path(corpus).name else None


def _every(options: Namespace) -> Any:
    return int(options.every) if options.every and options.every.isdecimal() else options.every


def _with_columns(corpus: Corpus, options: Namespace, model: ppl.Model) -> Corpus:
    held = {name: list(map(corpus.column, headers)) for name, headers in headers_of(options).items()}
    corpus = corpus.with_columns(**{name: list(zip(*each)) if each[1:] else each[0] for name, each in held.items()})
    if not options.by:
        return corpus
    periods = corpus.periods(options.by, _every(options))
    has_own = "period" in map(str.casefold, corpus.columns) and options.by.casefold() != "period"
    is_read = "period" in model.compilations.plain.program.variables
    return corpus if has_own or not is_read else corpus.with_columns(period=periods)


def _read_new(path: str, options: Namespace, known: Corpus, model: ppl.Model) -> Corpus:
    """Split as the `known` corpus was, but with all its words, so that the unknown ones can be counted."""
    from ppl.data.corpora.reading import corpus_of, holds_lines

    text = None if holds_lines(Path(path)) and not holds_lines(Path(options.corpus)) else options.text
    corpus = corpus_of(path, known.tokeniser, text, form=form_of(options))
    words = options.vocab or _vocabulary_beside(options.corpus)
    if isinstance(corpus.vocabulary, range) and words:
        corpus = corpus_of(path, known.tokeniser, vocabulary=words, form=form_of(options))
    return _with_columns(corpus, options, model) if corpus.columns else corpus


def run(options: Namespace) -> None:
    from ppl import topics
    from ppl.data.files import extension
    from ppl.storage import topic_reports as reports
    from ppl.topics.storage import SUFFIX

    _check(options)
    # The options for reading are about the corpus, and a library model's own sample is not wanted.
    call = call_of(Namespace(**vars(options) | dict.fromkeys(Form._fields) | {"column": []}), {})
    running: dict[str, Any] = {"seed": call.seed, "threads": call.threads}
    tuning = {**call.options, **({} if call.method == "auto" else {"method": call.method})}
    found: Topics | None = None
    if extension(Path(options.corpus)) == SUFFIX:
        given = [name for name in _FITTING if getattr(options, name) not in (None, False, [])]
        for name in given + ["model"] * (options.model != "lda"):
            raise ppl.Error(f"`--{name.replace('_', '-')}` is for fitting, and {options.corpus} is fitted already")
        found, running = topics.load(options.corpus), running | tuning
        corpus, model = found.corpus, found.model
    else:
        reading = {name: getattr(options, name) for name in _READING if getattr(options, name) is not None}
        reading |= {"stop_words": None} if options.stop_words == "none" else {}
        reading |= {"vocabulary": options.vocab, "lower": not options.keep_case} | form_of(options)._asdict()
        model = ppl.load(options.model)
        corpus = _with_columns(topics.read(options.corpus, options.text, **reading), options, model)
    path = options.unseen or options.score
    other = _read_new(path, options, corpus, model) if path else None
    if options.hold_out is not None:
        corpus, other = corpus.split(options.hold_out, call.seed or 0)
    like = int(options.like) if options.like and options.like.isdecimal() else options.like
    if isinstance(like, int):
        corpus.number(like)
    if options.by:
        (other if options.unseen and other is not None else corpus).column(options.by)
    if found is None:
        found = topics.fit(corpus, model, options.topics, call.data, **running, **tuning)
    if options.save:
        found.save(options.save)
    if options.unseen:
        found = found.infer(other, **running)
    trends = found.trends(options.by, _every(options)) if options.by else None
    result: Result
    if like is not None:
        result = reports.Similar(found, found.similar(like, options.top, **running))
    elif other is not None and not options.unseen:
        running["seed"] = call.seed or 0
        result = reports.Words(found, options.top, found.score(other, **running))
    elif trends and options.show == "trends":
        result = reports.Periods(trends)
    elif options.show == "tokens":
        result = reports.Tokens(found)
    elif options.show == "shares" or (options.unseen and not options.show):
        result = reports.Shares(found)
    else:
        result = reports.Words(found, options.top)
    output.write(options, result)
    if options.plot:
        (trends.plot() if trends else found.plot(options.top)).save(options.plot)
    output.warn_unless(found.converged)
