"""Forecast Beijing's PM2.5 for the next 12 hours from the last 48, with attention over the past.

    python examples/forecaster.py pollution.csv.gz

The file is the hourly "Beijing PM2.5 Data" of the UCI repository (Liang et al. 2015).
"""

import argparse

import keras
import numpy as np

from keras_attention import layers

COLUMNS = ("pm25", "DEWP", "TEMP", "PRES", "Iws", "Is", "Ir")  # NumPy drops the dot of "pm2.5"
PAST, HORIZON = 48, 12


def read(path):
    """`(hours, features)`, with PM2.5 first and NaN where it was not measured."""
    table = np.genfromtxt(path, delimiter=",", names=True, usecols=(*COLUMNS, "hour"))
    angle = table["hour"] * 2 * np.pi / 24
    return np.stack([*(table[name] for name in COLUMNS), np.sin(angle), np.cos(angle)], axis=1)


def windows(series):
    """Each run of hours without a gap, as its past features and its future PM2.5."""
    runs = np.lib.stride_tricks.sliding_window_view(series, PAST + HORIZON, axis=0).swapaxes(1, 2)
    runs = runs[~np.isnan(runs).any(axis=(1, 2))].astype("float32")
    return runs[:, :PAST], runs[:, PAST:, :1]


def build(features, units):
    past = keras.Input((None, features), name="past")
    memory = layers.RecurrentEncoder(units, "gru", bidirectional=False)(past)
    forecaster = layers.Forecaster(layers.Decoder(layers.LuongCell(units, rnn="gru")))
    return keras.Model(past, forecaster(past[:, -1, :1], memory, horizon=HORIZON))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("path", help="the CSV file, which may be gzipped")
    parser.add_argument("--units", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=8)
    options = parser.parse_args(arguments)
    keras.utils.set_random_seed(0)

    # Split by time: three years to train on, one to choose the best epoch, and the last to test.
    series = read(options.path)
    parts = np.split(series, [len(series) * 3 // 5, len(series) * 4 // 5])
    mean, deviation = np.nanmean(parts[0], axis=0), np.nanstd(parts[0], axis=0)
    train, valid, (past, future) = (windows((part - mean) / deviation) for part in parts)

    model = build(series.shape[1], options.units)
    model.compile(keras.optimizers.Adam(0.003), "mse")
    best = keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)
    model.fit(*train, 128, options.epochs, verbose=2, callbacks=[best], validation_data=valid)

    forecasts = {"forecaster": model.predict(past, 512, verbose=0), "last value": past[:, -1:, :1]}
    for name, forecast in forecasts.items():
        error = np.sqrt(np.mean((forecast - future) ** 2)) * deviation[0]
        print(f"{name}: root mean squared error {error:.1f} µg/m³")


if __name__ == "__main__":
    main()
