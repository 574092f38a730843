"""The retina of recurrent visual attention."""

from typing import Any

import keras
from keras import ops

from keras_attention._core import checks
from keras_attention._core.sublayers import serializable
from keras_attention._core.tensors import Shape, Tensor, gather_steps, zero_padding
from keras_attention.errors import InputError


def check_locations(shape: Shape) -> None:
    if len(shape) != 2 or shape[1] != 2:
        raise InputError(
            f"`locations` must have the shape (batch, 2): a row and a column. Received: {shape}"
        )


@serializable
class GlimpseSensor(keras.Layer):
    """`ρ(x, l)`: ever wider and coarser squares around a location (Mnih et al. 2014, section 4).

    Square `k` has the side `n = size · 2^k`, and is averaged down to `size`. In an image of height
    `H` its first row is `floor((l_row + 1) H / 2 - n / 2 + 1 / 2)`, and likewise for columns. What
    lies outside the image is 0. Gradients reach the images, but not the locations.

    Args:
        size: The side of the innermost square, in pixels.
        scales: How many squares.

    Call arguments:
        images: `(batch, height, width, channels)`, of any height and width.
        locations: `(batch, 2)`, a row and a column. `(-1, -1)` is the top left corner, `(0, 0)` the
            centre and `(1, 1)` the bottom right corner.

    Returns:
        `(batch, scales, size, size, channels)`, the finest square first.
    """

    def __init__(self, size: int = 8, scales: int = 1, **kwargs: Any) -> None:
        # In 16 bits, a location cannot tell the pixels of a large image apart.
        super().__init__(**{**kwargs, "autocast": False})
        self.size = checks.whole_number("size", size)
        self.scales = checks.whole_number("scales", scales)

    def build(self, images_shape: Shape, locations_shape: Shape) -> None:
        checks.width_of("images", images_shape, "batch, height, width, channels")
        check_locations(locations_shape)

    def call(self, images: Tensor, locations: Tensor) -> Tensor:
        checks.same_batch(images=images, locations=locations)
        row, column = ops.unstack(ops.cast(locations, "float32"), 2, axis=1)
        squares = []
        for scale in range(self.scales):
            # Whole rows and then whole columns: gathering single pixels is several times slower.
            band = self._read(images, row, 2**scale)
            square = self._read(ops.swapaxes(band, 1, 2), column, 2**scale)
            squares.append(ops.swapaxes(square, 1, 2))
        return ops.cast(ops.stack(squares, axis=1), self.compute_dtype)

    def _read(self, values: Tensor, location: Tensor, stride: int) -> Tensor:
        """Along axis 1, `size` means of `stride` neighbours each, around `location`."""
        length, side = ops.shape(values)[1], self.size * stride
        centre = (location + 1) * (ops.cast(length, "float32") / 2)
        first = ops.cast(ops.floor(centre + (1 - side) / 2), "int32")
        indices = ops.expand_dims(first, 1) + ops.arange(side, dtype="int32")
        inside = ops.minimum(ops.maximum(indices, 0), length - 1)
        lines = ops.cast(gather_steps(values, inside), "float32")
        lines = zero_padding(lines, ops.equal(indices, inside))
        if stride == 1:
            return lines
        batch, _, across, channels = ops.shape(values)
        means = ops.mean(ops.reshape(lines, (batch * self.size, stride, across * channels)), axis=1)
        return ops.reshape(means, (batch, self.size, across, channels))

    def compute_output_shape(self, images_shape: Shape) -> Shape:
        return (images_shape[0], self.scales, self.size, self.size, images_shape[-1])

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "size": self.size, "scales": self.scales}
