"""Running rows in groups of like length, so that a call costs about the sum of its rows."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from keras_attention._core.tensors import Tensor

_MOST_ROWS = 64
_MOST_TOKENS = 2048  # with the padding
_SLACK = 24  # tokens by which a row may pass twice its group's shortest

Outputs = dict[str, Tensor]


def in_groups(
    sizes: Tensor, function: Callable[[Tensor, Tensor], Outputs], dtypes: Mapping[str, tf.DType]
) -> tuple[Outputs, Tensor]:
    """The outputs of `function(rows, group number)`, joined on axis 0; and each row's place there.

    It is called at least once, so that an empty batch has outputs of the right shapes.
    """
    order = tf.argsort(sizes, stable=True)
    sizes, shapes = tf.gather(sizes, order), {}

    def run(start: Tensor, number: Tensor, arrays: Outputs) -> tuple[Tensor, Tensor, Outputs]:
        reach = sizes[start : start + _MOST_ROWS]
        counts = tf.range(tf.size(reach)) + 1
        fits = (reach * counts <= _MOST_TOKENS) & (reach <= 2 * reach[:1] + _SLACK)
        end = start + tf.maximum(tf.reduce_sum(tf.cast(fits, tf.int32)), 1)
        outputs = function(order[start:end], number)
        shapes.update({name: [None, *x.shape[1:]] for name, x in outputs.items()})
        return end, number + 1, {name: x.write(number, outputs[name]) for name, x in arrays.items()}

    arrays = {
        name: tf.TensorArray(dtype, 0, dynamic_size=True, infer_shape=False)
        for name, dtype in dtypes.items()
    }
    *_, arrays = tf.while_loop(
        lambda start, *_: start < tf.maximum(tf.size(sizes), 1),
        run,
        (0, 0, arrays),
        parallel_iterations=1,
    )
    outputs = {name: tf.ensure_shape(x.concat(), shapes[name]) for name, x in arrays.items()}
    return outputs, tf.math.invert_permutation(order)
