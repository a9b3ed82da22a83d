"""A decoder that starts from an encoder's results: all of a `Seq2seq` but the encoder."""

from typing import Any

import torch
from torch import Tensor, nn

from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layouts import Padded, Ragged
from sparkseq.nn.seq2seq import search
from sparkseq.nn.seq2seq.attention import Attention
from sparkseq.nn.seq2seq.bridge import Bridge
from sparkseq.nn.state import State


class ConditionalDecoder(nn.Module):
    """In its methods, `memory` is the encoder's outputs, and `state` is the decoder's state, made by the bridge."""

    def __init__(self, decoder: Layer, bridge: Bridge, generator: nn.Module | None, attention: bool) -> None:
        super().__init__()
        self.decoder = decoder
        self.bridge = bridge
        self.generator = generator
        self.attention = attention
        self.attend: Attention | None = None

    def _connect_encoder(self, state_widths: Any, memory_size: int) -> None:
        """Check and build what lies between the decoder and an encoder of these sizes."""
        self.bridge.connect(state_widths, self.decoder.state_widths())
        if self.attention:
            self.attend = Attention(self.decoder.output_size, memory_size)  # type: ignore[arg-type]
        if (like := next(self.decoder.parameters(), None)) is not None:
            self.bridge.to(like)
            if self.attend:
                self.attend.to(like)

    def _teacher_force(self, memory: Padded, state: State, inputs: Padded) -> tuple[Ragged, State]:
        outputs, state = self.decoder(inputs, state)
        if self.attend:
            outputs = Padded(self.attend(outputs.values, memory), outputs.lengths)
        return Ragged(self._generate(outputs.to_ragged().values), outputs.lengths), state

    def _search(
        self,
        memory: Padded,
        state: State,
        start: int | Tensor,
        max_length: int,
        stop: int | Tensor | None,
        beam_width: int | None,
    ) -> search.Decoded:
        rows = len(memory.lengths)
        symbol = torch.as_tensor(start, device=memory.values.device)

        def advance(token: Tensor, state: State) -> tuple[Tensor, State]:
            output, state = self.decoder.step(token, state)
            if self.attend:  # A row's beams attend over its one memory.
                output = self.attend(output.unflatten(0, (rows, beam_width or 1)), memory).flatten(0, 1)
            return self._generate(output), state

        if symbol.is_floating_point():
            if beam_width:
                raise ValueError("Seq2seq: expected a token as the start symbol of a beam search, got a float")
            symbol = symbol.to(memory.values)
            end = None if stop is None else torch.as_tensor(stop).to(memory.values)
            return search.decode_continuous(advance, symbol.expand(rows, *symbol.shape), state, max_length, end)
        tokens = symbol.long().expand(rows)
        stop_token = None if stop is None else int(stop)
        if beam_width is None:
            return search.greedy(advance, tokens, state, max_length, stop_token)
        return search.beam_search(advance, tokens, state, max_length, stop_token, beam_width)

    def _generate(self, outputs: Tensor) -> Tensor:
        return outputs if self.generator is None else self.generator(outputs)
