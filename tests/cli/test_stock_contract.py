"""What `tensorflow_model_server` demands of an export, checked on every signature."""

import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from keras_attention.serving._server._saved_model import SavedModel
from tests.support.native import run_native
from tests.support.needs import lacking

SIGNATURES = ["serving_default", "detailed", "score"]
TEXTS = [b"3 May 1999", b"", b"Friday, the 12th of October 2012", b"\xff\xfe\0", "世界".encode()]
STOCK_LIBRARIES = Path(sys.prefix, "stock-libraries")
SENTENCEPIECE_OPS = {
    f"Sentencepiece{name}Op"
    for name in ("", "Tokenize", "Detokenize", "VocabSize", "IdToString", "StringToId")
}


@pytest.fixture(scope="module")
def meta_graph(exported):
    content = (exported / "1" / "saved_model.pb").read_bytes()
    (meta_graph,) = saved_model_pb2.SavedModel.FromString(content).meta_graphs
    return meta_graph


@pytest.fixture(scope="module")
def model(exported):
    model = SavedModel(exported / "1")
    yield model
    model.close()


def inputs_of(model, signature, texts):
    return dict.fromkeys(model.signatures[signature].inputs, np.array(texts, object))


def assert_same(found, expected, name):
    found = np.asarray(found)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, atol=1e-4, rtol=1e-4, err_msg=name)
    else:
        assert found.tolist() == expected.tolist(), name


def test_these_are_all_the_signatures(meta_graph):
    assert set(meta_graph.signature_def) == {*SIGNATURES, "__saved_model_init_op"}
    assert meta_graph.meta_info_def.tags == ["serve"]


def test_every_op_is_in_the_stock_server_and_none_needs_python_or_xla(meta_graph):
    graph = meta_graph.graph_def
    functions = graph.library.function
    nodes = [*graph.node, *(node for function in functions for node in function.node_def)]
    ops = {node.op for node in nodes} - {function.signature.name for function in functions}
    assert {"SentencepieceTokenizeOp", "While"} <= ops, "the walk must reach inside functions"
    assert {op for op in ops if not hasattr(tf.raw_ops, op)} <= {
        *SENTENCEPIECE_OPS,
        "NormalizeUTF8",
    }
    assert [op for op in ops if "PyFunc" in op or "Xla" in op] == []
    for part in (*nodes, *functions):
        assert "_XlaMustCompile" not in part.attr or not part.attr["_XlaMustCompile"].b


@pytest.mark.parametrize("name", SIGNATURES)
def test_requests_can_be_joined_without_padding_and_answered_over_rest(meta_graph, name):
    signature = meta_graph.signature_def[name]
    assert signature.inputs and not signature.defaults
    for info in signature.inputs.values():
        assert (info.dtype, tf.TensorShape(info.tensor_shape).as_list()) == (tf.string, [None])
    for output, info in signature.outputs.items():
        assert tf.TensorShape(info.tensor_shape).as_list()[:1] == [None], output
        assert tf.as_dtype(info.dtype).name in ("string", "float32", "int32", "bool"), output


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_joined_batch_splits_into_the_answers_of_its_rows(model, name):
    texts = [*TEXTS, TEXTS[0], TEXTS[0]]  # `allowed_batch_sizes` fills up with copies of a row
    joined = model.run(inputs_of(model, name, texts), name)
    assert {len(array) for array in joined.values()} == {len(texts)}
    for row, text in enumerate(texts):
        for output, alone in model.run(inputs_of(model, name, [text]), name).items():
            assert len(alone) == 1, output
            # Other rows may make an output wider, but only by padding.
            part = joined[output][row : row + 1].copy()
            inside = tuple(map(slice, alone.shape))
            assert_same(part[inside], alone, output)
            part[inside] = 0
            assert not any(part.flat), output


@pytest.mark.parametrize("name", SIGNATURES)
def test_a_huge_row_is_cut_and_does_not_fail_its_batch(model, name):
    inputs = inputs_of(model, name, [b"\xff" * 2**20, TEXTS[0]])
    assert model.run(inputs, name)["truncated"].tolist() == [True, False]


@pytest.mark.slow
def test_the_libraries_of_the_stock_image_give_the_same_answers(exported, model):
    for package in ("tensorflow", "tensorflow_text"):
        if not any(STOCK_LIBRARIES.glob(f"{package}-2.20.*.dist-info")):
            lacking(f"needs {package} 2.20 in {STOCK_LIBRARIES}; `make test-slow` installs it")
    jobs = [(exported / "1", inputs_of(model, name, TEXTS), name) for name in SIGNATURES]
    as_text = np.frompyfunc(lambda text: text.decode(errors="surrogateescape"), 1, 1)
    for (_, inputs, name), found in zip(jobs, run_native(jobs, site=STOCK_LIBRARIES), strict=True):
        expected = model.run(inputs, name)
        assert found.keys() == expected.keys()
        for output, array in expected.items():
            assert_same(found[output], as_text(array) if array.dtype == object else array, output)
