"""A model and its tokenizer: text in, text out, in one `.keras` file."""

from keras_attention.translation._join import Join
from keras_attention.translation._tokenizer import Tokenizer
from keras_attention.translation._translator import Translator
from keras_attention.translation._treatments import Treatments

__all__ = ["Join", "Tokenizer", "Translator", "Treatments"]
