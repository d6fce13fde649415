"""Topic models, from raw text to trends."""

from ppl.data.corpora.corpus import Corpus
from ppl.data.corpora.reading import read
from ppl.data.corpora.words import ENGLISH
from ppl.topics.fitting import fit
from ppl.topics.result import Score, Topics, load
from ppl.topics.trends import Trends

__all__ = ["ENGLISH", "Corpus", "Score", "Topics", "Trends", "fit", "load", "read"]
