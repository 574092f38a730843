"""`python -m tests.training.one_update OUT DEVICES`: updates under the strategy that is found."""

import sys

import numpy as np
import tensorflow as tf

from keras_attention.training._cluster import Cluster
from keras_attention.training._settings import Settings
from keras_attention.training._updater import Updater
from tests.training import tiny


def state_after_updates(strategy):
    """The weights, and Adam's moments, which would show a gradient of the wrong size."""
    with strategy.scope():
        model = tiny.model(tie_embeddings=True)
    updater = Updater(model, Settings(clip_norm=0.5), strategy)
    for rows in (3, 1):  # shared unevenly, and then too few for every device
        updater.update([(tiny.SOURCES[:rows], tiny.LABELS[:rows])], 0.01)
    return np.concatenate([x.ravel() for x in updater.get_state()])


if __name__ == "__main__":
    devices = [tf.config.LogicalDeviceConfiguration()] * int(sys.argv[2])
    tf.config.set_visible_devices([], "GPU")
    tf.config.set_logical_device_configuration(tf.config.list_physical_devices("CPU")[0], devices)
    strategy = Cluster.detect().strategy
    assert strategy.num_replicas_in_sync == 2
    np.save(sys.argv[1], state_after_updates(strategy))
