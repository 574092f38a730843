"""The recurrent translators of Cho, Bahdanau and Luong."""

from typing import Any

from keras_attention import scores, windows
from keras_attention._core import reserved
from keras_attention._core.scheduled_sampling import Share
from keras_attention.layers import BahdanauCell, ChoCell, Decoder, LuongCell, RecurrentEncoder
from keras_attention.layers._recurrent.cells import StackedCell
from keras_attention.models import _parts
from keras_attention.models._seq2seq import Seq2Seq


def luong(
    source_vocab_size: int,
    target_vocab_size: int,
    *,
    units: int = 256,
    score: str | scores.Score = "general",
    window: str | windows.Window = "global",
    radius: int | None = None,
    num_heads: int | None = None,
    input_feeding: bool = True,
    rnn: str = "lstm",
    num_layers: int = 1,
    bidirectional: bool = True,
    residual: bool = False,
    dropout: float = 0.3,
    embedding_dim: int | None = None,
    tie_embeddings: bool = False,
    share_embeddings: bool = False,
    start_id: int = reserved.START,
    end_id: int = reserved.END,
    name: str = "luong",
    copy: bool = False,
    scheduled_sampling: Share = 0.0,
) -> Seq2Seq:
    """The translator of Luong et al. 2015, on a `layers.LuongCell`.

    Args:
        source_vocab_size, target_vocab_size: Counting the padding, start and end ids.
        units: The width of the encoder's and the decoder's outputs.
        score, window, num_heads: As for `layers.Attention`.
        radius: That of a local window given by name. Defaults to 10.
        input_feeding: As for `layers.LuongCell`.
        rnn, num_layers, dropout: For both the encoder and the decoder.
        bidirectional: Whether the encoder reads both ways. The paper's reads one way.
        residual: As for `layers.RecurrentEncoder`. The embeddings are then not scaled up, as they
            would drown the states.
        embedding_dim: Defaults to `units`.
        tie_embeddings: Use the target embedding as the output matrix.
        share_embeddings: Use one embedding for both sides, which needs a joint vocabulary.
        start_id, end_id, copy, scheduled_sampling: As for `Seq2Seq`.
        name: The model's name.
    """
    attention = _parts.attention(score, window, radius, num_heads)
    cell = LuongCell(units, attention, input_feeding, rnn, num_layers, dropout, name="cell")
    sizes = (source_vocab_size, target_vocab_size, embedding_dim)
    return _assemble(
        cell,
        bidirectional,
        residual,
        *sizes,
        share_embeddings,
        tie_embeddings=tie_embeddings,
        start_id=start_id,
        end_id=end_id,
        name=name,
        copy=copy,
        scheduled_sampling=scheduled_sampling,
    )


def bahdanau(
    source_vocab_size: int,
    target_vocab_size: int,
    *,
    units: int = 256,
    score: str | scores.Score = "additive",
    window: str | windows.Window = "global",
    radius: int | None = None,
    num_heads: int | None = None,
    rnn: str = "gru",
    num_layers: int = 1,
    bidirectional: bool = True,
    residual: bool = False,
    dropout: float = 0.3,
    embedding_dim: int | None = None,
    tie_embeddings: bool = False,
    share_embeddings: bool = False,
    start_id: int = reserved.START,
    end_id: int = reserved.END,
    name: str = "bahdanau",
    copy: bool = False,
    scheduled_sampling: Share = 0.0,
) -> Seq2Seq:
    """The translator of Bahdanau et al. 2015, on a `layers.BahdanauCell`. See `luong`."""
    attention = _parts.attention(score, window, radius, num_heads)
    cell = BahdanauCell(units, attention, rnn, num_layers, dropout, name="cell")
    sizes = (source_vocab_size, target_vocab_size, embedding_dim)
    return _assemble(
        cell,
        bidirectional,
        residual,
        *sizes,
        share_embeddings,
        tie_embeddings=tie_embeddings,
        start_id=start_id,
        end_id=end_id,
        name=name,
        copy=copy,
        scheduled_sampling=scheduled_sampling,
    )


def cho(
    source_vocab_size: int,
    target_vocab_size: int,
    *,
    units: int = 256,
    rnn: str = "gru",
    num_layers: int = 1,
    bidirectional: bool = True,
    residual: bool = False,
    dropout: float = 0.3,
    embedding_dim: int | None = None,
    tie_embeddings: bool = False,
    share_embeddings: bool = False,
    start_id: int = reserved.START,
    end_id: int = reserved.END,
    name: str = "cho",
    scheduled_sampling: Share = 0.0,
) -> Seq2Seq:
    """The translator without attention of Cho et al. 2014, on a `layers.ChoCell`. See `luong`."""
    cell = ChoCell(units, rnn, num_layers, dropout, name="cell")
    sizes = (source_vocab_size, target_vocab_size, embedding_dim)
    return _assemble(
        cell,
        bidirectional,
        residual,
        *sizes,
        share_embeddings,
        tie_embeddings=tie_embeddings,
        start_id=start_id,
        end_id=end_id,
        name=name,
        scheduled_sampling=scheduled_sampling,
    )


def _assemble(
    cell: StackedCell,
    bidirectional: bool,
    residual: bool,
    source_vocab_size: int,
    target_vocab_size: int,
    embedding_dim: int | None,
    share_embeddings: bool,
    **options: Any,
) -> Seq2Seq:
    width = cell.units if embedding_dim is None else embedding_dim
    stack = (cell.units, cell.rnn, cell.num_layers, bidirectional, residual, cell.dropout)
    return Seq2Seq(
        encoder=RecurrentEncoder(*stack, name="encoder"),
        decoder=Decoder(cell, name="decoder"),
        **_parts.embeddings(
            source_vocab_size, target_vocab_size, width, share_embeddings, not residual
        ),
        **options,
    )
