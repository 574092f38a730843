"""Encoding text for a string tensor."""


def as_bytes(text: str) -> bytes:
    """Text from `surrogateescape` gets its original bytes back, and no text fails its batch."""
    try:
        return text.encode(errors="surrogateescape")
    except UnicodeEncodeError:  # half of a surrogate pair, as JSON allows
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
