"""Encoder, bridge, decoder and generator."""

from typing import Any, Self

import torch
from torch import Tensor, nn

from sparkseq.nn.layers.layer import Layer, initialize
from sparkseq.nn.layouts import Padded, Sequences, as_padded
from sparkseq.nn.registry import register
from sparkseq.nn.seq2seq import search
from sparkseq.nn.seq2seq.bridge import Bridge
from sparkseq.nn.seq2seq.conditional_decoder import ConditionalDecoder
from sparkseq.nn.sizes import Sized, expect_output
from sparkseq.nn.state import State


@register("seq2seq.v1")
class Seq2seq(ConditionalDecoder):
    """`generator` is a plain module from the decoder's output to logits, or to a continuous output."""

    def __init__(
        self,
        encoder: Layer,
        decoder: Layer,
        *,
        bridge: Bridge | None = None,
        generator: nn.Module | None = None,
        attention: bool = False,
    ) -> None:
        for part, kind in ((encoder, Layer), (decoder, Layer), (bridge or Bridge(), Bridge)):
            if not isinstance(part, kind):
                raise TypeError(f"Seq2seq: expected a {kind.__name__}, got {type(part).__name__}")
        if decoder.looks_ahead:
            raise ValueError("Seq2seq: expected a decoder of one direction, got one that would see its answer")
        super().__init__(decoder, bridge or Bridge(), generator, attention)
        self.encoder = encoder
        self._is_connected = False
        self._connect()

    def _connect(self) -> None:
        """Check and build what lies between the two halves, as soon as their widths are known."""
        sized = [part for half in (self.encoder, self.decoder) for part in half.modules() if isinstance(part, Sized)]
        if self._is_connected or any(part.output_size is None for part in sized):
            return
        self._connect_encoder(self.encoder.state_widths(), self.encoder.output_size)  # type: ignore[arg-type]
        self._is_connected = True

    def forward(self, source: Sequences, target: Sequences, state: State = None) -> tuple[Any, State]:
        """Teacher forcing: an output for each token of `target`, the decoder's input, and the decoder's state.

        `target` begins with the start symbol. With `state`, the decoder continues from an earlier piece.
        """
        memory, start = self._encode(source)
        inputs, restore = as_padded(target, "Seq2seq")
        if inputs.lengths.shape != memory.lengths.shape:
            raise ValueError(
                f"Seq2seq: expected a target for each of {len(memory.lengths)} sources, got {len(inputs.lengths)}"
            )
        outputs, state = self._teacher_force(memory, start if state is None else state, inputs)
        return restore(outputs.to_padded(inputs.total_length)), state

    @torch.no_grad()
    def decode(
        self,
        source: Sequences,
        start: int | Tensor,
        *,
        max_length: int,
        stop: int | Tensor | None = None,
        beam_width: int | None = None,
    ) -> search.Decoded:
        """Decode each source, until `stop` or `max_length`. Call `eval()` first, as for any prediction.

        An integer `start` is a token, and outputs are logits: decoding is greedy, or a beam search. A float
        tensor is a continuous symbol, with the shape of one output, and outputs are fed back as they are.
        """
        if max_length < 1 or (beam_width is not None and beam_width < 1):
            raise ValueError(
                f"Seq2seq: expected a positive max_length and beam_width, got {max_length} and {beam_width}"
            )
        memory, state = self._encode(source)
        return self._search(memory, state, start, max_length, stop, beam_width)

    def initialize(self, source: Sequences, target: Sequences, y: Sequences | None = None) -> Self:
        """Infer the sizes left unset, from samples of the two inputs and, for the last width, of the output."""
        initialize(self, (source, target), y)
        return self

    def penalty(self) -> Tensor:
        return self.encoder.penalty() + self.decoder.penalty()

    def _expect_output(self, width: int) -> None:
        expect_output(self.decoder if self.generator is None else self.generator, width)

    def _encode(self, source: Sequences) -> tuple[Padded, State]:
        memory, state = self.encoder(as_padded(source, "Seq2seq")[0])
        self._connect()
        return memory, self.bridge(state)
