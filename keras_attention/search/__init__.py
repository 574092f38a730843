"""Ways to choose an output sequence, for `models.Seq2Seq.generate`. They know no model."""

from keras_attention.search._engine import Search
from keras_attention.search._result import Result
from keras_attention.search._strategies import Beam, Greedy, Sample

__all__ = ["Beam", "Greedy", "Result", "Sample", "Search"]
