"""The Transformer's encoder and decoder."""
