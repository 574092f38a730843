"""Weights that start and learn at another size than the rest.

Adam moves every entry by about the learning rate, whatever its gradient. So scaling a weight's
first value and its rate alike is the same as a constant in the layer's equation, but leaves that
equation as the paper has it.
"""

from keras_attention.layers import Decoder, RecurrentEncoder
from keras_attention.layers._recurrent.cells import StackedCell
from keras_attention.layers._recurrent.rnn_layers import KerasCell
from keras_attention.models import Seq2Seq
from keras_attention.training._settings import OWN_MODEL, Settings

# As an output matrix, a small table needs thousands of updates before it can be sure of a word.
_UNSCALED_EMBEDDING = 4.0
# That still leaves the embeddings a quarter of the size that their readers are initialised for.
_EMBEDDING_READER = 2.0


def weight_scales(model: Seq2Seq, settings: Settings) -> list[float]:
    """A factor for each of `model.trainable_weights`. A user's own model is left as it is."""
    scales: dict[int, float] = {}
    residual = isinstance(model.encoder, RecurrentEncoder) and model.encoder.residual
    recurrent = isinstance(model.decoder, Decoder) and isinstance(model.decoder.cell, StackedCell)
    if residual and recurrent and not model.scale_embeddings and settings.model != OWN_MODEL:
        tables = (*model.source_embedding.weights, *model.target_embedding.weights)
        scales |= dict.fromkeys(map(id, tables), _UNSCALED_EMBEDDING)
        stacks = (model.encoder.forwards, model.encoder.backwards, model.decoder.cell.stack)
        readers = (
            x.input_dense.kernel
            for stack in stacks
            for x in stack[:1]
            if not isinstance(x, KerasCell)
        )
        scales |= dict.fromkeys(map(id, readers), _EMBEDDING_READER)
    return [scales.get(id(weight), 1.0) for weight in model.trainable_weights]
