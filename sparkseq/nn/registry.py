"""Layers by versioned name, and trees of them as plain data: `{"type": name, argument: value, ...}`.

Building a tree calls registered constructors and nothing else.
"""

import functools
import inspect
import re
from collections.abc import Callable
from importlib import metadata
from typing import Any, TypeVar

from torch import nn

from sparkseq.errors import suggest

ENTRY_POINTS = "sparkseq.layers"

M = TypeVar("M", bound=type[nn.Module])
Tree = dict[str, Any]

CLASSES: dict[str, type[nn.Module]] = {}
_NAMES: dict[type[nn.Module], str] = {}
_READERS: dict[type[nn.Module], Callable[[Any], dict[str, Any]]] = {}


def register(name: str) -> Callable[[M], M]:
    """Register a module class under a name such as `my_cell.v1`. Its instances then remember their arguments."""

    def decorate(cls: M) -> M:
        register_as_is(name, cls, _recorded_arguments)
        construct = cls.__init__
        signature = inspect.signature(cls.__init__)

        @functools.wraps(construct)
        def recording_init(self: nn.Module, *args: Any, **kwargs: Any) -> None:
            construct(self, *args, **kwargs)
            bound = signature.bind(self, *args, **kwargs)
            bound.apply_defaults()
            arguments: dict[str, Any] = {}
            for key, value in list(bound.arguments.items())[1:]:
                is_variadic = signature.parameters[key].kind is inspect.Parameter.VAR_KEYWORD
                arguments |= value if is_variadic else {key: value}
            self.__dict__["_arguments"] = arguments

        cls.__init__ = recording_init  # type: ignore[method-assign]
        return cls

    return decorate


def register_as_is(name: str, cls: type[nn.Module], arguments: Callable[[Any], dict[str, Any]]) -> None:
    """Register a class without touching it. `arguments` reads an instance's arguments from it."""
    if not isinstance(name, str) or not re.fullmatch(r"[\w.-]+\.v\d+", name):
        raise ValueError(f'register: expected a name with a version, such as "my_cell.v1", got {name!r}')
    registered = CLASSES.get(name, cls)
    # The same class may come again, as when a notebook cell is run twice.
    if (registered.__module__, registered.__qualname__) != (cls.__module__, cls.__qualname__):
        raise ValueError(f'register: "{name}" already names {registered.__module__}.{registered.__qualname__}')
    CLASSES[name] = cls
    _NAMES[cls] = name
    _READERS[cls] = arguments


def register_unpickled(name: str, cls: type[nn.Module]) -> None:
    """Register a class that went through `register` in another process."""
    register_as_is(name, cls, _recorded_arguments)


def class_named(name: str) -> type[nn.Module]:
    if name not in CLASSES:
        for entry in metadata.entry_points(group=ENTRY_POINTS, name=name):
            provided = entry.load()
            if name not in CLASSES:
                register(name)(provided)
    if name not in CLASSES:
        raise ValueError(
            f'no layer is registered as "{name}". If it is yours, define or import it first (commands take --module).\n'
            + suggest(name, CLASSES, "The layers")
        )
    return CLASSES[name]


def build(tree: Tree) -> nn.Module:
    """The module that a tree describes, with fresh weights."""
    if not isinstance(tree, dict) or not isinstance(tree.get("type"), str):
        raise ValueError(f"build: expected a layer as {{type: name, ...}}, got {tree!r}")
    cls = class_named(tree["type"])
    arguments = {key: _build_value(value) for key, value in tree.items() if key != "type"}
    parameters = list(inspect.signature(cls.__init__).parameters.values())[1:]
    positional: list[Any] = []
    for index, parameter in enumerate(parameters):
        if parameter.kind is parameter.VAR_POSITIONAL:
            positional = [arguments.pop(p.name, p.default) for p in parameters[:index]]
            positional += arguments.pop(parameter.name, ())
    try:
        return cls(*positional, **arguments)
    except TypeError as error:
        raise TypeError(f"{tree['type']}: {error}") from None


def describe(module: nn.Module) -> Tree:
    """The tree that builds this module again, with the sizes that it has inferred."""
    cls = type(module)
    if cls not in _NAMES:
        hint = "Wrap it in Recurrent.from_torch" if issubclass(cls, nn.RNNBase) else 'Give it @register("its_name.v1")'
        raise ValueError(f"{cls.__name__} is not registered, so it cannot be saved. {hint}.")
    arguments = _READERS[cls](module)
    return {"type": _NAMES[cls]} | {key: _describe_value(value, cls) for key, value in arguments.items()}


def _recorded_arguments(module: nn.Module) -> dict[str, Any]:
    """The constructor's arguments. A size left unset, or a child, is read from the attribute of its name."""
    arguments = dict(module.__dict__["_arguments"])
    for key, value in arguments.items():
        current = getattr(module, key, None)
        is_child = isinstance(current, nn.Module) and not isinstance(value, int | float)
        if is_child or (value is None and isinstance(current, int)):
            arguments[key] = current
    return arguments


def _build_value(value: Any) -> Any:
    if isinstance(value, dict):
        return build(value) if "type" in value else {key: _build_value(inner) for key, inner in value.items()}
    return [_build_value(inner) for inner in value] if isinstance(value, list) else value


def _describe_value(value: Any, owner: type) -> Any:
    if isinstance(value, list | tuple | nn.ModuleList):
        return [_describe_value(inner, owner) for inner in value]
    if isinstance(value, nn.Module):
        return describe(value)
    if isinstance(value, dict):
        return {key: _describe_value(inner, owner) for key, inner in value.items()}
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(
        f"{owner.__name__} was given {getattr(value, '__name__', type(value).__name__)}, which cannot be saved as "
        "JSON. Use numbers, strings, lists and registered modules, and write a function as such a module."
    )


def _attribute_reader(*names: str) -> Callable[[nn.Module], dict[str, Any]]:
    return lambda module: {n: module.bias is not None if n == "bias" else getattr(module, n) for n in names}


# torch's own modules that a tree may name.
register_as_is("torch_linear.v1", nn.Linear, _attribute_reader("in_features", "out_features", "bias"))
register_as_is(
    "embedding.v1",
    nn.Embedding,
    _attribute_reader(
        "num_embeddings", "embedding_dim", "padding_idx", "max_norm", "norm_type", "scale_grad_by_freq", "sparse"
    ),
)
register_as_is(
    "layer_norm.v1", nn.LayerNorm, _attribute_reader("normalized_shape", "eps", "elementwise_affine", "bias")
)
register_as_is("torch_sequential.v1", nn.Sequential, lambda module: {"args": list(module)})
register_as_is("dropout.v1", nn.Dropout, _attribute_reader("p"))
register_as_is("relu.v1", nn.ReLU, _attribute_reader())
register_as_is("tanh.v1", nn.Tanh, _attribute_reader())
register_as_is("sigmoid.v1", nn.Sigmoid, _attribute_reader())
