"""What an encoder and a decoder share: an optional embedding, and a stack of recurrent layers."""

from collections.abc import Mapping, Sequence
from inspect import signature
from typing import Any

from torch import Tensor, nn

from sparkseq.errors import suggest
from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.names import cell_named, check_options
from sparkseq.nn.layers.bidirectional import Bidirectional
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layers.recurrent import Recurrent
from sparkseq.nn.layers.residual import Residual
from sparkseq.nn.layouts import Sequences, as_padded
from sparkseq.nn.sizes import Shape, expect_output, token_output_shape
from sparkseq.nn.state import State, split_state


class Stack(Layer):
    def __init__(
        self,
        cell: str | Sequence[Layer],
        *,
        input_size: int | None = None,
        hidden_size: int | None = None,
        layers: int = 1,
        bidirectional: bool = False,
        dropout: float = 0.0,
        embedding: nn.Module | None = None,
        cell_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.embedding = embedding
        # It comes among the options so that `describe` lists it only where it was given, as stored trees need.
        is_residual = options.pop("residual", False) if isinstance(cell, str) else False
        self.dropout = nn.Dropout(0.0 if is_residual else dropout)
        self._is_from_cell_name = isinstance(cell, str)
        stack: list[Layer] = []
        if isinstance(cell, str):
            known = [*signature(Stack).parameters, *signature(Recurrent).parameters, "residual"]
            if unknown := options.keys() - known:
                name = next(iter(unknown))
                hint = suggest(name, dict.fromkeys(key for key in known if key != "options"), "The arguments")
                raise TypeError(f'{self.name}: expected no argument "{name}".\n{hint}')
            check_options(cell, cell_options or {})
            width = input_size or getattr(embedding, "embedding_dim", None)
            for _ in range(layers):
                one_way = Recurrent(cell_named(cell)(width, hidden_size, **(cell_options or {})), **options)
                layer = Bidirectional(one_way) if bidirectional else one_way
                stack.append(Residual(layer, input_size=width, dropout=dropout) if is_residual else layer)
                width = layer.output_size
        elif input_size or hidden_size or layers != 1 or bidirectional or cell_options or options:
            raise ValueError(f"{self.name}: expected only `embedding` and `dropout` beside a list of layers")
        else:
            stack = [cell] if isinstance(cell, Layer) else list(cell)
        if not stack or not all(isinstance(layer, Layer) for layer in stack):
            got = [type(layer).__name__ for layer in stack]
            raise TypeError(f"{self.name}: expected one or more layers such as Recurrent(cell), got {got}")
        self.layers = nn.ModuleList(stack)

    @property
    def _stack(self) -> list[Layer]:
        return list(self.layers)  # type: ignore[arg-type]

    @property
    def _first_cell(self) -> Cell | None:
        if not self._is_from_cell_name:
            return None
        return next(part for part in self.layers.modules() if isinstance(part, Cell))

    @property
    def input_size(self) -> int | None:
        return self._first_cell.input_size if self._first_cell else None

    @property
    def hidden_size(self) -> int | None:
        return self._first_cell.hidden_size if self._first_cell else None

    @property
    def output_size(self) -> int | None:
        return getattr(self.layers[-1], "output_size", None)

    def forward(self, x: Sequences, state: State = None) -> tuple[Any, State]:
        batch, restore = as_padded(x, self.name)
        if self.embedding is not None:
            batch = batch._map_each_token(self.embedding)
        finals: list[State] = []
        for layer, start in self._with_states(state):
            if finals and self.training and self.dropout.p:
                batch = batch._map_each_token(self.dropout)
            batch, final = layer(batch, start)
            finals.append(final)
        return restore(batch), tuple(finals)

    def step(self, x: Tensor, state: State = None) -> tuple[Tensor, State]:
        if self.embedding is not None:
            x = self.embedding(x)
        finals: list[State] = []
        for layer, start in self._with_states(state):
            x, final = layer.step(self.dropout(x) if finals else x, start)
            finals.append(final)
        return x, tuple(finals)

    def _with_states(self, state: State) -> list[tuple[Layer, State]]:
        return list(zip(self._stack, split_state(state, len(self.layers), self.name, "layer"), strict=True))

    def shapes(self, shape: Shape) -> tuple[Shape, Any]:
        if self.embedding is not None:
            shape = (*shape[:2], *token_output_shape(self.embedding, shape[2:]))
        states = []
        for layer in self._stack:
            shape, state = layer.shapes(shape)
            states.append(state)
        return shape, tuple(states)

    def state_widths(self) -> Any:
        return tuple(layer.state_widths() for layer in self._stack)

    def _expect_output(self, width: int) -> None:
        if self._is_from_cell_name:  # All its layers have one hidden size.
            for layer in self._stack:
                expect_output(layer, width)
        else:
            expect_output(self._stack[-1], width)
