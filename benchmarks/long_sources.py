"""What local and additive attention cost on long sources.

    python benchmarks/long_sources.py

A pass is one call of `Decoder(LuongCell)` in a `tf.function`: batch 16, width 256, the general
score, radius 10, masks given. In training it includes the gradients of the weights, the inputs and
the memory. A pass also does work once per source, such as projecting the keys, so a step is the
difference between a pass over a long target and one over a short one, for each step added.

The memory is the peak of a whole process, TensorFlow included, that calls `AdditiveAttention` on
2,048 × 2,048 positions with the same batch and width. Needs Linux.
"""

import argparse
import contextlib
import math
import multiprocessing
import resource
import sys
import time
from functools import partial
from pathlib import Path

from _figures import Summary, in_turns, print_table, spread
from _machine import processor
from _worker import peak_megabytes

from keras_attention._backend.startup import load_tensorflow
from keras_attention.cli._models import at_least_one

BATCH, WIDTH, RADIUS = 16, 256, 10
SHORT, LONG = 64, 4096
CASES = (
    ("local-p", SHORT),
    ("local-p", LONG),
    ("global", LONG),
    ("relative", SHORT),
    ("relative", LONG),
)
FEW_STEPS = 4
MODES = ("inference", "training")
POSITIONS = 2048
CAP_MEGABYTES = 4000


def compiled(layer, mode):
    """A function of two `(batch, steps, width)` tensors."""
    import tensorflow as tf

    def forward(*tensors):
        masks = [tf.not_equal(tensor[:, :, 0], float("inf")) for tensor in tensors]
        first = "inputs_mask" if hasattr(layer, "cell") else "query_mask"
        options = {first: masks[0], "memory_mask": masks[1], "training": mode == "training"}
        return layer(*tensors, **options)

    def gradients(*tensors):
        with tf.GradientTape() as tape:
            tape.watch(tensors)
            loss = tf.reduce_sum(tf.square(forward(*tensors)))
        found = tape.gradient(loss, [*tensors, *layer.trainable_weights])
        return list(map(tf.convert_to_tensor, found))  # an encoder would need them dense

    layer.build(*[(BATCH, None, WIDTH)] * 2)
    signature = [tf.TensorSpec([None, None, WIDTH])] * 2
    return tf.function(gradients if mode == "training" else forward, signature, autograph=False)


def sequences(steps):
    import tensorflow as tf

    return tf.random.normal([BATCH, steps, WIDTH], seed=1)


def milliseconds(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return 1000 * (time.perf_counter() - began)


def time_decoder(mode, arguments, summary):
    from keras_attention import layers, windows

    attentions = {
        "local-p": layers.LocalPAttention(RADIUS, score="general"),
        "relative": layers.Attention("general", windows.Relative(RADIUS)),
        "global": layers.MultiplicativeAttention("general"),
    }
    functions = {
        name: compiled(layers.Decoder(layers.LuongCell(WIDTH, attention)), mode)
        for name, attention in attentions.items()
    }
    memories = {source: sequences(source) for source in (SHORT, LONG)}

    def measure(name, source, steps):
        return milliseconds(functions[name], sequences(steps), memories[source])

    def step_and_pass(name, source):
        # Local steps are cheap: it takes many to outweigh the noise of the work per source.
        many = arguments.target if name == "global" else arguments.steps
        times = {n: measure(name, source, n) for n in sorted({FEW_STEPS, arguments.target, many})}
        return (times[many] - times[FEW_STEPS]) / (many - FEW_STEPS), times[arguments.target]

    for case in CASES:
        measure(*case, FEW_STEPS)
    results = in_turns({case: partial(step_and_pass, *case) for case in CASES}, arguments.rounds)
    steps, passes = ([[x[at] for x in results[case]] for case in CASES] for at in (0, 1))
    print_table(
        [f"{mode}, ms", "a step", "range", f"a pass of {arguments.target} steps", "range"],
        [
            [f"{name} on {source:,}", *spread(step, 2), *spread(whole)]
            for (name, source), step, whole in zip(CASES, steps, passes, strict=True)
        ],
    )
    growth, gain = f"local-p on {LONG:,} / on {SHORT}", f"global / local-p on {LONG:,}"
    summary.add_ratio(f"{mode}, a step: {growth}", steps[1], steps[0])
    summary.add_ratio(f"{mode}, a step: {gain}", steps[2], steps[1])
    growth = growth.replace("local-p", "relative")
    summary.add_ratio(f"{mode}, a step: {growth}", steps[4], steps[3])
    summary.add_ratio(f"{mode}, a pass: {gain}", passes[2], passes[1])


def attend_additively(mode, results):
    sys.modules["jax"] = None  # Keras would import it if it could, and a plain install has none
    load_tensorflow()
    import tensorflow as tf

    from keras_attention import layers

    function = compiled(layers.AdditiveAttention(WIDTH), mode)
    function(sequences(2), sequences(2))
    before = peak_megabytes()
    # Beyond this, allocations fail at once rather than exhaust the machine.
    data = int(Path("/proc/self/statm").read_text().split()[5]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_DATA, [data + CAP_MEGABYTES * 10**6] * 2)
    with contextlib.suppress(tf.errors.ResourceExhaustedError):
        taken = milliseconds(function, sequences(POSITIONS), sequences(POSITIONS))
        results.put((peak_megabytes(), before, taken / 1000))


def measure_additive(summary):
    context, rows = multiprocessing.get_context("spawn"), []
    for mode in MODES:
        results = context.SimpleQueue()
        child = context.Process(target=attend_additively, args=(mode, results))
        child.start()
        child.join()
        if child.exitcode:
            sys.exit(f"additive attention in {mode} ended with status {child.exitcode}")
        if results.empty():
            peak = math.inf
            rows.append([mode, f"asked for over {CAP_MEGABYTES:,} more"])
        else:
            peak, before, seconds = results.get()
            rows.append([mode, f"{peak:,.0f}", f"{before:,.0f}", f"{seconds:.1f}"])
        summary.add(f"{mode}: peak MB of additive attention", [peak], 0)
    title = f"additive attention, {POSITIONS:,} × {POSITIONS:,}"
    print_table([title, "peak MB", "of which before the call", "seconds"], rows)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = [*MODES, "additive"]
    parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    parser.add_argument("--rounds", type=at_least_one, default=5, help="default: %(default)s")
    parser.add_argument(
        "--target", type=int, default=32, help="steps of a pass (default: %(default)s)"
    )
    parser.add_argument(
        "--steps",
        type=int,
        default=128,
        help="over which a local window is timed (default: %(default)s)",
    )
    arguments, summary = parser.parse_args(), Summary()
    if min(arguments.target, arguments.steps) <= FEW_STEPS:
        parser.error(f"--target and --steps must be over {FEW_STEPS}")
    print(f"{processor()}; {arguments.rounds} rounds")
    for mode in MODES:
        if mode in arguments.parts:
            load_tensorflow()
            time_decoder(mode, arguments, summary)
    if "additive" in arguments.parts:
        measure_additive(summary)
    summary.print()


if __name__ == "__main__":
    main()
