"""A `train_step` for TensorFlow that spends nothing on padding, and makes Keras's own update.

Keras's step projects every position of a batch onto the vocabulary, which is most of a recurrent
model's arithmetic, and only then masks the loss.
"""

from typing import Any, NamedTuple

import keras
from keras import ops

from keras_attention._core.graphs import layer_paths
from keras_attention._core.tensors import Nest, Tensor, merge_leading
from keras_attention.layers import RecurrentEncoder, TransformerEncoder
from keras_attention.models._decoding import teacher_force
from keras_attention.models._reinforce import needs_reward
from keras_attention.models._targets import Markers
from keras_attention.recipe import SmoothedCrossentropy

_ON_TENSORFLOW = keras.config.backend() == "tensorflow"
if _ON_TENSORFLOW:
    from keras_attention._backend import tensorflow_loss


class TokenLoss(NamedTuple):
    """A mean cross-entropy over the tokens."""

    smoothing: float
    ignored: int | None


def token_loss(loss: Any) -> TokenLoss | None:
    """What `loss` amounts to; None for any other loss, which may need whole sequences."""
    if getattr(loss, "reduction", None) != "sum_over_batch_size":
        return None
    if type(loss) is SmoothedCrossentropy:
        return TokenLoss(loss.label_smoothing, None)
    if type(loss) is keras.losses.SparseCategoricalCrossentropy:
        config = loss.get_config()
        if config["from_logits"] and config.get("axis", -1) == -1:
            return TokenLoss(0.0, config["ignore_class"])
    return None


def can_step(model: keras.Model, data: Nest) -> bool:
    if not (_ON_TENSORFLOW and tensorflow_loss.is_plain_graph()) or model.jit_compile:
        return False
    if model.copy or model.sampler or model.output_layer or needs_reward(model.decoder):
        return False
    if not model.trainable_weights or any(x.activity_regularizer for x in layer_paths(model)):
        return False
    x, labels, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
    given = [*_in_order(model, x), labels]
    ranks = [len(x.shape) for x in (*model.inputs, model.inputs[-1])]
    dense = all(ops.is_tensor(x) and hasattr(x, "set_shape") for x in given)
    return sample_weight is None and dense and [len(x.shape) for x in given] == ranks


def train_step(model: keras.Model, markers: Markers, loss: TokenLoss, data: Nest) -> Nest:
    x, y, _ = keras.utils.unpack_x_y_sample_weight(data)
    *source, target = _in_order(model, x)
    target, labels, projection = ops.cast(target, "int32"), ops.cast(y, "int32"), model.projection
    markers.require_start(target)
    counted = ops.logical_and(markers.predicts(target), ops.ones_like(labels, "bool"))
    if loss.ignored is not None:
        counted = ops.logical_and(counted, ops.not_equal(labels, loss.ignored))
    # Another encoder may need the length that it was built for.
    knows_masks = type(model.encoder) in (RecurrentEncoder, TransformerEncoder)
    if knows_masks and model.source_inputs.each[0].holds_ids:
        source = [source[0][:, : _width_in_use(source[0], model.source_padding_id)]]
    width = _width_in_use(target, 0)
    (rows,) = ops.nonzero(merge_leading(counted[:, :width]))

    def forward() -> tuple[Tensor, Nest]:
        outputs = teacher_force(model, source, target[:, :width], training=True)
        dtype = model.decoder.compute_dtype
        total = tensorflow_loss.smoothed_loss(
            tensorflow_loss.with_ones(ops.take(merge_leading(outputs), rows, axis=0)),
            tensorflow_loss.with_bias(projection.table(), projection.bias, dtype),
            ops.take(merge_leading(labels[:, :width]), rows),
            loss.smoothing,
        )
        mean = total / ops.cast(ops.maximum(ops.size(rows), 1), "float32")
        mean = sum((ops.sum(ops.cast(extra, "float32")) for extra in model.losses), mean)
        return model.optimizer.scale_loss(mean), (mean, outputs)

    gradients, (mean, outputs) = tensorflow_loss.gradients(forward, model.trainable_weights)
    tracker = next(metric for metric in model.metrics if metric.name == "loss")
    tracker.update_state(mean, sample_weight=ops.shape(target)[0])
    # Unless a metric reads these logits, TensorFlow never computes them.
    outputs = ops.pad(outputs, [(0, 0), (0, ops.shape(target)[1] - width), (0, 0)])
    logs = model.compute_metrics(x, y, projection.projector()(outputs))
    model.optimizer.apply_gradients(zip(gradients, model.trainable_weights, strict=True))
    return logs


def _in_order(model: keras.Model, x: Nest) -> list[Any]:
    if isinstance(x, dict):
        return [x.get(each.name) for each in model.inputs]
    return list(x) if isinstance(x, list | tuple) else [x]


def _width_in_use(ids: Tensor, padding: int) -> Tensor:
    """The columns up to the last one that holds a real id, and at least one."""
    used = ops.any(ops.not_equal(ids, padding), axis=0)
    return ops.max(ops.where(used, ops.arange(ops.shape(ids)[1], dtype="int32") + 1, 1))
