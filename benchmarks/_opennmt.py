"""OpenNMT-py 3.5.1 as a worker of `speed.py`."""

import json
import os
from pathlib import Path

import sentencepiece
import torch
from _worker import work
from onmt.bin import train as train_command
from onmt.bin import translate as translate_command
from onmt.inference_engine import InferenceEnginePY
from onmt.trainer import Trainer
from onmt.utils.parse import ArgumentParser


def configuration(job):
    return {
        "data": {
            "corpus_1": {
                "path_src": f"{job.data}/train.pieces.en",
                "path_tgt": f"{job.data}/train.pieces.de",
            }
        },
        "src_vocab": f"{job.data}/pieces.txt",
        "share_vocab": True,
        "save_model": f"{job.model}/model",
        "encoder_type": "brnn",
        "decoder_type": "rnn",
        "layers": 1,
        "hidden_size": job.units,
        "word_vec_size": job.units,
        "global_attention": "general",
        "input_feed": 1,
        "share_embeddings": True,
        "share_decoder_embeddings": True,
        "dropout": [0.3],
        "label_smoothing": 0.1,
        "optim": "adam",
        "learning_rate": 0.002,
        "start_decay_steps": 3200,
        "decay_steps": 450,
        "learning_rate_decay": 0.5,
        "batch_size": job.batch_size,
        "bucket_size": 29_000,  # it sorts the whole corpus by length
        "num_workers": 0,
        "train_steps": job.updates,
        "save_checkpoint_steps": 0,  # only at the end
        "seed": 1,
    }


def train(job, updated):
    def update(trainer, batches, *arguments, original=Trainer._gradient_accumulation):
        original(trainer, batches, *arguments)
        padding = trainer.train_loss.padding_idx
        updated(sum(int(batch["tgt"][:, 1:].ne(padding).sum()) for batch in batches))

    if updated:
        Trainer._gradient_accumulation = update
    path = Path(job.model, "config.yaml")
    path.write_text(json.dumps(configuration(job)))
    train_command.train(train_command._get_parser().parse_args(["-config", str(path)]))


def load(job):
    (checkpoint,) = Path(job.model).glob("*.pt")
    words = ["-model", str(checkpoint), "-src", os.devnull, "-output", os.devnull]
    options = translate_command._get_parser().parse_args([*words, "-beam_size", "5"])
    ArgumentParser.validate_translate_opts(options)
    ArgumentParser._get_all_transform_translate(options)
    engine = InferenceEnginePY(options)
    engine.translator.report_score = False
    # Its own SentencePiece transform would read the vocabulary again in every call.
    vocabulary = sentencepiece.SentencePieceProcessor(f"{job.data}/vocabulary.model")

    def translate(texts, batch_size):
        options.batch_size = batch_size
        _, outputs = engine.infer_list(list(map(" ".join, vocabulary.encode(texts, out_type=str))))
        return [vocabulary.decode_pieces(best.split()) for (best,) in outputs]

    return translate, sum(weight.numel() for weight in engine.translator.model.parameters())


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # as TensorFlow does; they slow Adam down
    work(train, load)
