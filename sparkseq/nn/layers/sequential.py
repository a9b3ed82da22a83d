"""Recurrent layers, plain modules and functions, one after another."""

from collections.abc import Callable
from typing import Any, Literal

from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from sparkseq.nn.cells.activations import as_module
from sparkseq.nn.cells.cell import Cell
from sparkseq.nn.cells.stacked import StackedCell
from sparkseq.nn.layers.from_torch import from_torch
from sparkseq.nn.layers.layer import Layer
from sparkseq.nn.layouts import Padded, Ragged, as_ragged
from sparkseq.nn.registry import register
from sparkseq.nn.sizes import Shape, expect_output, token_output_shape
from sparkseq.nn.state import State, split_state
from sparkseq.nn.transforms import is_readable


@register("sequential.v1")
class RecurrentSequential(Layer):
    """Plain children run once on all the real tokens together. The state has an entry for each recurrent child.

    A `torch.nn.RNN`, `LSTM` or `GRU` runs as our equal layer over its own weights, with our batch-first state.
    The input may be a tuple of batches or a list of tuples, and a tuple is spread over the next child's arguments.
    """

    def __init__(self, *layers: nn.Module | Callable[..., Any]) -> None:
        super().__init__()
        self.layers = nn.ModuleList(map(self._wrap_child, layers))

    def _wrap_child(self, child: Any) -> nn.Module:
        if isinstance(child, nn.RNNBase):
            return from_torch(child, share=True)
        if isinstance(child, nn.Sequential):
            return RecurrentSequential(*child)
        if not callable(child):
            raise TypeError(f"{type(self).__name__}: expected modules and functions, got {type(child).__name__}")
        module = as_module(child)
        recurrent_types = Layer | Cell | StackedCell | nn.RNNBase | nn.RNNCellBase
        if not isinstance(module, Layer) and any(isinstance(part, recurrent_types) for part in module.modules()):
            raise TypeError(
                f"{type(self).__name__}: expected a layer or a plain module, got {type(module).__name__}, which would "
                "see all sequences as one. Wrap a cell in Recurrent, and derive a container from Layer."
            )
        return module

    @property
    def _recurrent(self) -> list[Layer]:
        layers = (child for child in self.layers if isinstance(child, Layer))
        return [layer for layer in layers if not isinstance(layer, RecurrentSequential) or layer._recurrent]

    @property
    def output_size(self) -> int | None:
        last = self._last_with_weights()
        return getattr(last, "output_size", None) or getattr(last, "out_features", None)

    def forward(
        self, x: Any, state: State = None, *, output: Literal["split", "concat"] | None = None
    ) -> tuple[Any, State]:
        """`output` asks for a list with each sequence's tensor, or for all tokens in one, instead of `x`'s layout."""
        if output not in (None, "split", "concat"):
            raise ValueError(f'{self.name}: expected output="split" or "concat", got {output!r}')
        values, lengths, restore = self._to_tokens(x)
        # A recorded graph cannot pad to the longest sequence, which it does not know, so it keeps the input's padding.
        recurrent = self._recurrent
        total_length = None if is_readable(lengths) else _total_length(_as_tuple(x)[0])
        starts = iter(split_state(state, len(recurrent), self.name, "recurrent layer"))
        finals = []
        for child in self.layers:
            if not isinstance(child, Layer):
                values = _as_tuple(self._apply_plain(child, values))
                continue
            if len(values) > 1 and not isinstance(child, RecurrentSequential):
                raise TypeError(f"{child.name}: expected one input, got a tuple of {len(values)}. Join them first.")
            batches = tuple(Ragged(part, lengths) for part in values)
            inputs = batches if total_length is None else tuple(batch.to_padded(total_length) for batch in batches)
            result, final = child(_unwrap(inputs), next(starts) if child in recurrent else None)
            values = tuple((part if total_length is None else part.to_ragged()).values for part in _as_tuple(result))
            if child in recurrent:
                finals.append(final)

        if output == "concat":
            return _unwrap(values), tuple(finals)
        if output == "split" or isinstance(x, list):
            rows = zip(*(Ragged(part, lengths).to_list() for part in values), strict=True)
            return [_unwrap(row) for row in rows], tuple(finals)
        return _unwrap(tuple(restore(Ragged(part, lengths)) for part in values)), tuple(finals)

    def _apply_plain(self, child: nn.Module, values: tuple[Tensor, ...]) -> Any:
        """torch's own layers report a wrong width from deep in a kernel, so it is checked for them."""
        width = getattr(child, "in_features", None)
        if width and values[0].shape[-1] != width:
            got = tuple(values[0].shape)
            raise ValueError(f"{self.name}: its {child._get_name()} expected {width} features, got tokens of {got}")
        return child(*values)

    def _to_tokens(self, x: Any) -> tuple[tuple[Tensor, ...], Tensor, Callable[[Ragged], Any]]:
        if isinstance(x, list) and x and isinstance(x[0], tuple):
            x = tuple(map(list, zip(*x, strict=True)))
        (first, restore), *others = (as_ragged(part, self.name) for part in _as_tuple(x))
        for other, _ in others:
            if is_readable(other.lengths) and not other.lengths.equal(first.lengths):
                got = f"{first.lengths.tolist()} and {other.lengths.tolist()}"
                raise ValueError(f"{self.name}: expected a tuple's parts to have the same lengths, got {got}")
        return (first.values, *(other.values for other, _ in others)), first.lengths, restore

    def shapes(self, shape: Shape) -> tuple[Shape, Any]:
        states = []
        recurrent = self._recurrent
        for child in self.layers:
            if isinstance(child, Layer):
                shape, state = child.shapes(shape)
                if child in recurrent:
                    states.append(state)
            else:
                shape = (*shape[:2], *token_output_shape(child, shape[2:]))
        return shape, tuple(states)

    def state_widths(self) -> Any:
        return tuple(layer.state_widths() for layer in self._recurrent)

    def _last_with_weights(self) -> nn.Module | None:
        """The child that sets the output's width, if those after it, such as activations, keep it."""
        for child in reversed(self.layers):
            if hasattr(child, "_expect_output") or any(weight.dim() > 1 for weight in child.parameters()):
                return child
        return None

    def _expect_output(self, width: int) -> None:
        if last := self._last_with_weights():
            expect_output(last, width)


@register("with_reshape.v1")
class WithReshape(RecurrentSequential):
    def __init__(self, layer: nn.Module | Callable[..., Any]) -> None:
        super().__init__(layer)
        if self._recurrent:
            raise TypeError(f"with_reshape: expected a layer for 2-d input, got the recurrent {type(layer).__name__}")

    @property
    def layer(self) -> nn.Module:
        return self.layers[0]

    @property
    def input_size(self) -> int | None:
        return getattr(self.layer, "input_size", None) or getattr(self.layer, "in_features", None)

    @property
    def name(self) -> str:
        return f"with_reshape({self.layer._get_name()})"


def with_reshape(layer: nn.Module | Callable[..., Any]) -> WithReshape:
    """A layer for (rows, features), applied to each real token of a batch of sequences. Its state is `()`."""
    return WithReshape(layer)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) and not isinstance(value, PackedSequence) else (value,)


def _total_length(x: Any) -> int | None:
    if isinstance(x, Padded):
        return x.total_length
    return x.shape[1] if isinstance(x, Tensor) else None


def _unwrap(values: tuple[Any, ...]) -> Any:
    return values[0] if len(values) == 1 else values
