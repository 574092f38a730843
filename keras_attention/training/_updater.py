"""One update of the weights, on any number of devices."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from keras_attention._backend import strides
from keras_attention._core import hoisting
from keras_attention._core.graphs import gains
from keras_attention._core.tensors import Nest, Tensor
from keras_attention.models import Seq2Seq
from keras_attention.training._examples import BATCH_SPEC
from keras_attention.training._loss import batch_loss, possible_pieces
from keras_attention.training._processor import micro_batches_for
from keras_attention.training._sampling import sample_pieces
from keras_attention.training._settings import Settings
from keras_attention.training._weight_scales import weight_scales

_BETA_1, _BETA_2, _EPSILON = 0.9, 0.98, 1e-8
_FIRST_LOSS_SCALE = 2.0**12
_LOSS_SCALE_GROWTH = 2.0 ** (1 / 1000)


class Outcome(NamedTuple):
    nll: float
    """The summed negative log-likelihood."""
    tokens: int
    diverged: bool


class Updater:
    """Adam (Kingma and Ba 2015) on the gradient of the mean loss per token, clipped by its norm.

    Keras's optimizers clip each device's gradient before the sum, so several devices would not
    make the update of one. TensorFlow's fused kernel is also faster.
    """

    def __init__(self, model: Seq2Seq, settings: Settings, strategy: tf.distribute.Strategy):
        self._model, self._settings, self._strategy = model, settings, strategy
        self._weights = [weight.value for weight in model.trainable_weights]
        self._rates = weight_scales(model, settings)
        with strategy.scope():
            self._moments = [
                [tf.Variable(tf.zeros(weight.shape), trainable=False) for _ in range(2)]
                for weight in self._weights
            ]
        self._pieces = possible_pieces(model)
        # A schedule of sampling counts the model's calls.
        self._micro_batches = 1 if callable(model.scheduled_sampling) else micro_batches_for(model)
        self._applied = 0
        # Gradients underflow in float16 unless the loss is scaled up (Micikevicius et al. 2018).
        self._scales_loss = settings.precision == "mixed_float16"
        self._loss_scale = _FIRST_LOSS_SCALE if self._scales_loss else 1.0

        def on_every_device(function: Any, *arguments: Nest) -> Nest:
            return strategy.run(function, arguments)

        compile_ = functools.partial(tf.function, autograph=False)
        self._gradients = compile_(
            functools.partial(on_every_device, self._device_gradients),
            [*BATCH_SPEC, *map(tf.TensorSpec, ([], [], [2]), (tf.float32, tf.float64, tf.int64))],
        )
        self._add = compile_(functools.partial(on_every_device, _add))
        self._apply = compile_(functools.partial(on_every_device, self._device_apply))

    def update(self, batches: Sequence[Nest], learning_rate: float, exact: bool = False) -> Outcome:
        """Make one update from all of `batches`. If it diverges, the weights stay as they were.

        If `exact`, it scores every piece, whatever the settings.
        """
        tokens = sum(np.count_nonzero(labels) for _, labels in batches)
        factor = tf.constant(self._loss_scale / tokens, tf.float32)
        seed = tf.constant([self._settings.seed, self._applied], tf.int64)
        share = tf.constant(1.0 if exact else self._settings.softmax_share, tf.float64)
        gradients = (self._gradients(*x, factor, share, seed) for x in batches)
        summed = functools.reduce(self._add, gradients)
        numbers = tf.constant([learning_rate, self._loss_scale, self._applied + 1], tf.float32)
        results = self._strategy.experimental_local_results(self._apply(summed, numbers))
        nll, norm = map(float, results[0].numpy())
        self._applied += math.isfinite(norm)
        overflowed = not math.isfinite(norm) and self._loss_scale > 1
        if self._scales_loss:
            self._loss_scale *= 0.5 if overflowed else _LOSS_SCALE_GROWTH
        diverged = not math.isfinite(nll) or not (math.isfinite(norm) or overflowed)
        return Outcome(nll, int(tokens), diverged)

    def _device_gradients(
        self, sources: Tensor, labels: Tensor, factor: Tensor, share: Tensor, seed: Tensor
    ) -> list[Tensor]:
        """The gradients of this device's rows, and last their negative log-likelihood."""
        context = tf.distribute.get_replica_context()
        count = context.num_replicas_in_sync * self._micro_batches
        first = context.replica_id_in_sync_group * self._micro_batches
        batches = [
            (_share(sources, first + part, count), _share(labels, first + part, count))
            for part in range(self._micro_batches)
        ]
        model, settings = self._model, self._settings
        pieces, weights = tf.constant(self._pieces), None
        if settings.softmax_share < 1:
            bias = tf.convert_to_tensor(model.projection.bias)
            pieces, weights = sample_pieces(self._pieces, bias, labels, share, seed)
        with tf.GradientTape() as tape, hoisting.handled_by(strides.multiply):
            loss, nll = batch_loss(
                model,
                batches,
                pieces,
                settings.label_smoothing,
                True,
                weights,
                settings.consistency,
            )
            loss *= factor
        gradients = tape.gradient(loss, self._weights, unconnected_gradients="zero")
        return [
            tf.ensure_shape(tf.convert_to_tensor(value), like.shape)
            for value, like in zip([*gradients, nll], [*self._weights, factor], strict=True)
        ]

    def _device_apply(self, summed: list[Tensor], numbers: Tensor) -> Tensor:
        learning_rate, loss_scale, count = tf.unstack(numbers)
        if self._strategy.num_replicas_in_sync > 1:
            placed = list(map(tf.identity, summed))  # a function's arguments have no device
            summed = tf.distribute.get_replica_context().all_reduce("SUM", placed)
        *gradients, nll = summed
        norm = tf.linalg.global_norm(gradients) / loss_scale
        factor = tf.minimum(1.0, self._settings.clip_norm / norm) / loss_scale
        # Inside `strategy.run`, a handle is that of this device's own copy.
        handles = [
            [variable.handle for variable in (weight, *moments)]
            for weight, moments in zip(self._weights, self._moments, strict=True)
        ]

        def apply() -> None:
            for (weight, first, second), gradient, rate in zip(
                handles, gradients, self._rates, strict=True
            ):
                tf.raw_ops.ResourceApplyAdam(
                    var=weight,
                    m=first,
                    v=second,
                    beta1_power=_BETA_1**count,
                    beta2_power=_BETA_2**count,
                    lr=learning_rate * rate,
                    beta1=_BETA_1,
                    beta2=_BETA_2,
                    epsilon=_EPSILON,
                    grad=gradient * factor,
                )

        tf.cond(tf.math.is_finite(norm), apply, lambda: None)
        return tf.stack([nll, norm])

    def _variables(self) -> list[tuple[Any, float]]:
        """Each with the factor that it is stored with.

        `model.variables` has the dropout seeds, which Keras's own files leave out.
        """
        model = self._model
        own = zip((x.value for x in model.variables), gains(model, model.variables), strict=True)
        moments = zip(self._moments, gains(model, model.trainable_weights), strict=True)
        return [*own, *((x, g**-n) for pair, g in moments for n, x in enumerate(pair, start=1))]

    def get_state(self) -> list[np.ndarray]:
        """All that the next update depends on."""
        counters = np.array([self._applied, self._loss_scale])
        return [*(x.numpy() if f == 1 else x.numpy() * f for x, f in self._variables()), counters]

    def set_state(self, state: Sequence[np.ndarray]) -> None:
        *arrays, counters = state
        for (variable, factor), array in zip(self._variables(), arrays, strict=True):
            variable.assign(array if factor == 1 else array / factor)
        self._applied, self._loss_scale = int(counters[0]), float(counters[1])


def _add(first: list[Tensor], second: list[Tensor]) -> list[Tensor]:
    return list(map(tf.add, first, second))


def _share(ids: Tensor, number: Tensor, count: int) -> Tensor:
    """One of `count` shares of the rows."""
    if count == 1:
        return ids
    # A row of padding adds nothing, and keeps a share from being empty.
    return tf.pad(ids, [[0, tf.maximum(count - tf.shape(ids)[0], 0)], [0, 0]])[number::count]
