"""JoeyNMT 2.3.0 as a worker of `speed.py`."""

import logging
import random
from pathlib import Path

import sentencepiece
import torch
from _worker import work
from joeynmt import prediction, training
from joeynmt.config import parse_global_args

NEVER = 10**9


def configuration(job):
    side = {"level": "word", "voc_file": f"{job.data}/pieces.txt"}
    layer = {
        "type": "recurrent",
        "rnn_type": "lstm",
        "num_layers": 1,
        "embeddings": {"embedding_dim": job.units},
        "dropout": 0.3,
    }
    return {
        "name": "speed",
        "model_dir": job.model,
        "use_cuda": False,
        "data": {
            "train": f"{job.model}/grouped",
            "dev": f"{job.data}/val.pieces",
            "src": {"lang": "en", **side},
            "trg": {"lang": "de", **side},
        },
        "model": {
            "encoder": {**layer, "hidden_size": job.units // 2, "bidirectional": True},
            "decoder": {
                **layer,
                "hidden_size": job.units,
                "attention": "luong",
                "input_feeding": True,
                "hidden_dropout": 0.3,
            },
            "tied_embeddings": True,
            "tied_softmax": True,
            "embed_initializer": "normal",
            "embed_init_weight": 0.1,
        },
        "training": {
            "optimizer": "adam",
            "learning_rate": 0.003,
            "scheduling": "exponential",  # it insists on a schedule
            "label_smoothing": 0.1,
            "clip_grad_norm": 5.0,
            "batch_size": job.batch_size,
            "shuffle": False,
            "updates": job.updates,
            "epochs": NEVER,
            "validation_freq": NEVER,
        },
        "testing": {"beam_size": 5, "beam_alpha": 1.0},
    }


def group_by_length(job):
    """Order the corpus for it. It has no bucketing, so half of each batch would be padding."""
    paths = [Path(job.data, f"train.pieces.{language}") for language in ("en", "de")]
    pairs = zip(*(path.read_bytes().splitlines(keepends=True) for path in paths), strict=True)
    pairs = sorted(pairs, key=lambda pair: [side.count(b" ") for side in reversed(pair)])
    size = job.batch_size
    batches = [pairs[at : at + size] for at in range(0, len(pairs) - size + 1, size)]
    random.Random(1).shuffle(batches)
    for side, path in enumerate(paths):
        lines = (pair[side] for batch in batches for pair in batch)
        Path(job.model, f"grouped{path.suffix}").write_bytes(b"".join(lines))


def train(job, updated):
    def step(manager, batch, original=training.TrainManager._train_step):
        updated(int(batch.ntokens))
        return original(manager, batch)

    if updated:
        training.TrainManager._train_step = step
    group_by_length(job)
    training.train(rank=0, world_size=None, cfg=configuration(job), skip_test=True)


def load(job):
    given = configuration(job)
    given["testing"]["load_model"] = f"{job.model}/latest.ckpt"
    settings = parse_global_args(given, mode="translate")
    model, _, _, stream = prediction.prepare(settings, rank=0, mode="translate")
    logging.disable(logging.INFO)
    vocabulary = sentencepiece.SentencePieceProcessor(f"{job.data}/vocabulary.model")

    def translate(texts, batch_size):
        rows = vocabulary.encode(texts, out_type=str)
        # It would batch them as they come, which is slower.
        order = sorted(range(len(rows)), key=lambda index: len(rows[index]))
        stream.reset_cache()
        for index in order:
            stream.set_item(" ".join(rows[index]))
        search = settings.test._replace(batch_size=batch_size)
        outputs = prediction.predict(
            model, stream, settings.device, n_gpu=0, args=search, autocast=settings.autocast
        )[2]
        in_order = sorted(zip(order, outputs, strict=True))
        return [vocabulary.decode_pieces(output.split()) for _, output in in_order]

    return translate, sum(weight.numel() for weight in model.parameters())


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # as TensorFlow does; they slow Adam down
    work(train, load)
