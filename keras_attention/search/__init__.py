"""Ways to choose an output sequence, for `models.Seq2Seq.generate`. They know no model."""

from keras_attention.search._engine import Result, Search
from keras_attention.search._strategies import Beam, Greedy, Sample

__all__ = ["Beam", "Greedy", "Result", "Sample", "Search"]
