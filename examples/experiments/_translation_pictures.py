"""The pictures of `translation.py`: BLEU against length, and where local-p's centre goes."""

import _running
import numpy as np
from matplotlib.figure import Figure

SENTENCES = 100  # of each third
LEAST_GROUP = 30  # the BLEU of fewer sentences is mostly noise
THIRDS = ("shortest third", "longest third")


def bleu_by_length(scores):
    figure = Figure((6, 4), dpi=120, layout="constrained")
    axes = figure.subplots()
    for name, groups in scores.items():
        groups = {span: x for span, x in groups.items() if x.sentences >= LEAST_GROUP} or groups
        middles = [(first + last) / 2 for first, last in groups]
        axes.plot(middles, [x.bleu for x in groups.values()], marker="o", label=name)
    axes.set(xlabel="source words", ylabel="BLEU", ylim=(0, None))
    axes.legend()
    return figure


def centre_paths(run, sources, references):
    """For short and for long sentences, `(steps, 2)` of `t / T` and `p_t / S`, teacher-forced."""
    translator = _running.load_translator(run)
    pairs = sorted(zip(sources, references, strict=True), key=lambda pair: len(pair[0].split()))
    third = max(len(pairs) // 3, 1)

    def path(source, target):
        alignment = translator.align(source, target)
        steps = len(alignment.centres)
        shares = alignment.centres / len(alignment.source_tokens)
        return np.stack([(np.arange(steps) + 0.5) / steps, shares], axis=1)

    return {
        name: np.concatenate([path(*pair) for pair in part[:: max(third // SENTENCES, 1)]])
        for name, part in zip(THIRDS, (pairs[:third], pairs[-third:]), strict=True)
    }


def fit(points):
    """The slope and the correlation. A centre that settles in one place has a slope of 0."""
    return np.polyfit(*points.T, 1)[0], np.corrcoef(*points.T)[0, 1]


def centres(paths):
    figure = Figure((6.4, 0.6 + 2.6 * len(paths)), dpi=120, layout="constrained")
    grid = figure.subplots(len(paths), len(THIRDS), sharex=True, sharey=True, squeeze=False)
    for row, (name, thirds) in zip(grid, paths.items(), strict=True):
        for axes, (third, points) in zip(row, thirds.items(), strict=True):
            axes.scatter(*points.T, s=3, alpha=0.3, linewidths=0)
            axes.plot([0, 1], [0, 1], color="grey", linewidth=0.7)
            axes.set_title(f"{name}, {third}", fontsize="small")
    figure.supxlabel("target step, t / T")
    figure.supylabel("predicted centre, $p_t$ / S")
    return figure
