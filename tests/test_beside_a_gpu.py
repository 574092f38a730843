"""What changes when Keras finds a GPU. Its probes are patched, so this runs without one."""

import os

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_attention
from keras_attention import layers, models
from keras_attention.training._cluster import Cluster
from tests.support.native import run_native
from tests.support.tensors import assert_close


@pytest.fixture
def with_a_gpu(monkeypatch):
    def pretend():
        for name, kind in (("physical", "PhysicalDevice"), ("logical", "LogicalDevice")):
            devices = [getattr(tf.config, kind)(f"/device:{x}:0", x) for x in ("CPU", "GPU")]

            def listed(device_type=None, devices=devices):
                return [x for x in devices if device_type in (None, x.device_type)]

            monkeypatch.setattr(tf.config, f"list_{name}_devices", listed)

    return pretend


def around(layer):
    return keras.Sequential([keras.Input((None, 4)), layer])


@pytest.mark.parametrize(
    ("make", "compiles"),
    [
        (lambda: models.luong(9, 9, units=4), False),
        (lambda: models.transformer(9, 9, units=4, num_layers=1), False),
        (lambda: around(layers.RecurrentEncoder(4)), False),
        (lambda: around(layers.AttentionPooling()), False),
        (lambda: around(keras.layers.Dense(4)), True),
    ],
)
def test_fit_does_not_compile_for_each_length(with_a_gpu, make, compiles):
    model = make()
    with_a_gpu()
    model.compile("adam", "mse")
    assert model.jit_compile == compiles


def test_a_user_can_still_ask_for_xla(with_a_gpu):
    with_a_gpu()
    model = around(layers.AttentionPooling())
    model.layers[0].supports_jit = True
    model.compile("adam", "mse", jit_compile=True)
    assert model.jit_compile


def test_an_export_has_no_cudnn_operations(with_a_gpu, tmp_path):
    rnn = keras.layers.Bidirectional(keras.layers.LSTM(2, return_sequences=True))
    first = [keras.Input((None,), dtype="int32", name="ids"), keras.layers.Embedding(9, 3)]
    gru = keras.layers.GRU(2, return_sequences=True)
    model = keras.Sequential([*first, rnn, gru, layers.AttentionPooling(name="pooled")])
    ids = np.array([[4, 5, 6]], "int32")
    expected = model(ids)
    with_a_gpu()
    assert "CudnnRNNV3" in str(tf.function(model).get_concrete_function(ids).graph.as_graph_def())
    version = keras_attention.export_model(model, tmp_path)
    assert b"Cudnn" not in (version / "saved_model.pb").read_bytes()
    assert gru.use_cudnn == "auto"
    (reply,) = run_native([(version, {"ids": ids}, "serving_default")])
    assert_close(np.array(reply["pooled"]), expected)


@pytest.mark.parametrize(("visible", "warns"), [("0", True), ("", False), ("-1", False)])
def test_train_says_when_a_gpu_is_there_but_unusable(tmp_path, monkeypatch, caplog, visible, warns):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho Tesla T4\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    for name in ("list_physical_devices", "get_visible_devices"):
        monkeypatch.setattr(tf.config, name, lambda kind: [])
    with caplog.at_level("INFO", "keras_attention"):
        Cluster(tf.distribute.get_strategy()).announce()
    assert "devices: the CPU" in caplog.text
    assert ("(Tesla T4), but TensorFlow cannot use it" in caplog.text) == warns
