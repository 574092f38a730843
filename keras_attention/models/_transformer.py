"""The translator of Vaswani et al. 2017."""

from keras_attention import scores, windows
from keras_attention._core import reserved
from keras_attention._core.scheduled_sampling import Share
from keras_attention.layers import Attention, TransformerDecoder, TransformerEncoder
from keras_attention.layers._attention.layer import allows_heads
from keras_attention.models import _parts
from keras_attention.models._seq2seq import Seq2Seq


def transformer(
    source_vocab_size: int,
    target_vocab_size: int,
    *,
    units: int = 128,
    score: str | scores.Score = "scaled_dot",
    window: str | windows.Window = "global",
    radius: int | None = None,
    num_heads: int = 4,
    num_layers: int = 4,
    feed_forward_units: int | None = None,
    dropout: float = 0.2,
    tie_embeddings: bool = True,
    share_embeddings: bool = False,
    start_id: int = reserved.START,
    end_id: int = reserved.END,
    name: str = "transformer",
    copy: bool = False,
    scheduled_sampling: Share = 0.0,
) -> Seq2Seq:
    """A `layers.TransformerEncoder` and a `layers.TransformerDecoder` (Vaswani et al. 2017).

    The default size is that of Transformer-Tiny (Wu et al. 2021), which suits a CPU and tens of
    thousands of pairs. The paper's base model has `units=512, num_heads=8, num_layers=6,
    feed_forward_units=2048, dropout=0.1`. Alignments come from the decoder's last layer.

    Args:
        source_vocab_size, target_vocab_size: Counting the padding, start and end ids.
        units: The width of the embeddings and of every layer's output.
        score, window: As for `layers.Attention`: how each decoder layer reads the source.
        radius: That of a local window given by name. Defaults to 10.
        num_heads: Heads of every attention. The source is read with a single one under the
            location, coverage and location-aware scores and the hard and monotonic windows.
        num_layers, dropout: For both the encoder and the decoder.
        feed_forward_units: The width inside each feed-forward network. Defaults to twice `units`.
        tie_embeddings: Use the target embedding as the output matrix.
        share_embeddings: Use one embedding for both sides, which needs a joint vocabulary.
        start_id, end_id, copy, scheduled_sampling: As for `Seq2Seq`.
        name: The model's name.
    """
    sizes = (units, num_layers, num_heads, feed_forward_units)
    encoder = TransformerEncoder(*sizes, dropout, name="encoder")
    attention = _parts.attention(score, window, radius, None)
    if allows_heads(attention.score) and allows_heads(attention.window):
        attention = Attention(attention.score, attention.window, num_heads, name=attention.name)
    return Seq2Seq(
        encoder=encoder,
        decoder=TransformerDecoder(*sizes, attention, dropout, name="decoder"),
        **_parts.embeddings(source_vocab_size, target_vocab_size, units, share_embeddings, True),
        tie_embeddings=tie_embeddings,
        start_id=start_id,
        end_id=end_id,
        copy=copy,
        scheduled_sampling=scheduled_sampling,
        name=name,
    )
