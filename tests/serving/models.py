"""Small SavedModels whose answers can be worked out by hand."""

import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_log_pb2

ECHOED = ("float16", "float32", "float64", "int8", "int64", "uint64", "bool", "string")


def save_model(directory, factor):
    """`serving_default` multiplies, `parse` reads numbers from text, and `spin` never ends."""
    module = tf.Module()
    module.factor = tf.Variable(float(factor))

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def multiply(x):
        return {"y": x * module.factor, "total": tf.reduce_sum(x)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def parse(text):
        return {"number": tf.strings.to_number(text)}

    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32)])
    def spin(x):
        return {"y": tf.while_loop(lambda x: x[0] > -2, lambda x: [tf.sin(x)], [x])[0]}

    signatures = {"serving_default": multiply, "parse": parse, "spin": spin}
    tf.saved_model.save(module, str(directory), signatures)


def save_echo(directory):
    """A signature named after each of `ECHOED` returns its `x`; `pair` returns two inputs."""

    def echo(**specs):
        return tf.function(lambda **inputs: inputs).get_concrete_function(**specs)

    signatures = {name: echo(x=tf.TensorSpec(None, name)) for name in ECHOED}
    signatures["pair"] = echo(n=tf.TensorSpec(None, "int32"), s_bytes=tf.TensorSpec(None, "string"))
    tf.saved_model.save(tf.Module(), str(directory), signatures)


def predict_request(signature="", **inputs):
    return predict_pb2.PredictRequest(
        model_spec={"name": "m", "signature_name": signature},
        inputs={name: tf.make_tensor_proto(value) for name, value in inputs.items()},
    )


def write_warmup(directory, requests):
    path = directory / "assets.extra" / "tf_serving_warmup_requests"
    path.parent.mkdir(exist_ok=True)
    with tf.io.TFRecordWriter(str(path)) as writer:
        for request in requests:
            log = prediction_log_pb2.PredictionLog(predict_log={"request": request})
            writer.write(log.SerializeToString())
    return path
