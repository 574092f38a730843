"""Weights that start and learn at another size than the rest.

Adam moves every entry by about the learning rate, whatever its gradient. So scaling a weight's
first value and its rate alike is the same as a constant in the layer's equation, but leaves that
equation as the paper has it.
"""

from keras_attention import scores, windows
from keras_attention.layers import Decoder, RecurrentEncoder
from keras_attention.models import Seq2Seq

# At full size one update changes `hᵀ W m` by several units. The attention becomes one-hot within an
# epoch, and then passes on little gradient.
_GENERAL_SCORE = 1 / 8
# At full size local-p's sigmoid saturates on long sentences. The centre then jumps between the two
# ends of the source, and has no gradient to bring it back.
_CENTRE_HIDDEN, _CENTRE = 1 / 4, 1 / 8
# As an output matrix, a small table needs thousands of updates before it can be sure of a word.
_UNSCALED_EMBEDDING = 4.0
# That still leaves the embeddings a quarter of the size that their readers are initialised for.
_EMBEDDING_READER = 2.0


def weight_scales(model: Seq2Seq) -> list[float]:
    """A factor for each of `model.trainable_weights`."""
    scales: dict[int, float] = {}
    attention = model.decoder.attention
    if attention and type(attention.score) is scores.General:
        scales |= dict.fromkeys(map(id, attention.score.weights), _GENERAL_SCORE)
    if attention and isinstance(attention.window, windows.LocalP):
        scales[id(attention.window.hidden_dense.kernel)] = _CENTRE_HIDDEN
        scales[id(attention.window.centre_dense.kernel)] = _CENTRE
    residual = isinstance(model.encoder, RecurrentEncoder) and model.encoder.residual
    if residual and isinstance(model.decoder, Decoder) and not model.scale_embeddings:
        tables = (*model.source_embedding.weights, *model.target_embedding.weights)
        scales |= dict.fromkeys(map(id, tables), _UNSCALED_EMBEDDING)
        stacks = (model.encoder.forwards, model.encoder.backwards, model.decoder.cell.stack)
        readers = (stack[0].input_dense.kernel for stack in stacks if stack)
        scales |= dict.fromkeys(map(id, readers), _EMBEDDING_READER)
    return [scales.get(id(weight), 1.0) for weight in model.trainable_weights]
