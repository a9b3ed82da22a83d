"""Sequence to sequence: the decoder, the bridge from an encoder, attention and search."""
