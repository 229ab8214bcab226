"""Frozen dataclasses and named tuples that are quick to define.

The standard library compiles source for each such class, and a compile defines some 200 of them: a sixth of a small
model's time. These share their methods instead. They behave alike, and `dataclasses.replace` and `fields` take them.
"""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from operator import attrgetter
from types import CodeType, FunctionType
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeVar, dataclass_transform, overload

_T = TypeVar("_T")
_MISSING = dataclasses.MISSING


@overload
def frozen(cls: type[_T], /) -> type[_T]: ...
@overload
def frozen(*, eq: bool = True) -> Callable[[type[_T]], type[_T]]: ...
@dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def frozen(cls: Any = None, /, *, eq: bool = True) -> Any:
    """As `@dataclass(frozen=True, eq=eq)`, for a class whose fields are all positional arguments."""
    if cls is None:
        return partial(frozen, eq=eq)
    cls.__doc__ = cls.__doc__ or cls.__name__  # or `dataclass` works out a signature to put there
    fields = dataclasses.fields(dataclasses.dataclass(cls, init=False, repr=False, eq=False))
    assert all(field.init and not field.kw_only for field in fields), cls
    methods = _SHARED | {"__init__": _initializer(cls, fields)}
    if eq:
        methods |= _comparisons([field.name for field in fields if field.compare])
    for name, method in methods.items():
        if name not in vars(cls):
            setattr(cls, name, method)
    return cls


def _initializer(cls: type, fields: Sequence[dataclasses.Field[Any]]) -> Callable[..., Any]:
    factories = {index: f.default_factory for index, f in enumerate(fields) if f.default_factory is not _MISSING}
    body = [f"if _{index} is missing: _{index} = factories[{index}]()" for index in factories]
    body += ["_stored = self.__dict__", *(f"_stored['_{index}'] = _{index}" for index in range(len(fields)))]
    body += ["self.__post_init__()"] * hasattr(cls, "__post_init__")
    defaults = {f.name: f.default for index, f in enumerate(fields) if f.default is not _MISSING or index in factories}
    scope = {"missing": _MISSING, "factories": factories}
    return _method(cls, "__init__", [field.name for field in fields], defaults, "\n ".join(body), scope)


def _comparisons(names: Sequence[str]) -> dict[str, Callable[..., Any]]:
    key: Callable[[Any], Any] = attrgetter(*names) if names else lambda _: ()

    def equal(self: Any, other: Any) -> Any:
        return (self is other or key(self) == key(other)) if other.__class__ is self.__class__ else NotImplemented

    return {"__eq__": equal, "__hash__": lambda self: hash(key(self))}


def _refuse(self: Any, name: str, *_: Any) -> NoReturn:
    raise dataclasses.FrozenInstanceError(f"cannot change field {name!r}")


def _show(self: Any) -> str:
    shown = (f"{field.name}={getattr(self, field.name)!r}" for field in dataclasses.fields(self) if field.repr)
    return f"{type(self).__qualname__}({', '.join(shown)})"


_SHARED: dict[str, Callable[..., Any]] = {"__setattr__": _refuse, "__delattr__": _refuse, "__repr__": _show}


class _Tuple(tuple[Any, ...]):
    """What `collections.namedtuple` gives each of its classes."""

    __slots__ = ()
    _fields: tuple[str, ...]

    @classmethod
    def _make(cls, values: Iterable[Any]) -> Self:
        return cls(*values)

    def _replace(self, /, **changes: Any) -> Self:
        changed = tuple.__new__(type(self), map(changes.pop, self._fields, self))
        if changes:
            raise TypeError(f"{type(self).__name__} has no field {', '.join(changes)}")
        return changed

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self))

    def __getnewargs__(self) -> tuple[Any, ...]:
        return tuple(self)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value!r}' for name, value in zip(self._fields, self))})"


class _TupleMaker(type):
    """Turns the body of a subclass of `NamedTuple` into a plain subclass of `_Tuple`."""

    def __new__(maker, name: str, bases: tuple[type, ...], body: dict[str, Any]) -> Any:
        cls: Any = type(name, (_Tuple,), body | {"__slots__": ()})
        names = cls._fields = cls.__match_args__ = tuple(cls.__annotations__)  # type: ignore[misc]
        defaults = {field: body[field] for field in names if field in body}
        source = f"return new(self, ({''.join(f'_{index}, ' for index in range(len(names)))}))"
        cls.__new__ = staticmethod(_method(cls, "__new__", names, defaults, source, {"new": tuple.__new__}))
        for index, field in enumerate(names):
            setattr(cls, field, collections._tuplegetter(index, None))  # type: ignore[attr-defined]
        return cls


if TYPE_CHECKING:
    from typing import NamedTuple as NamedTuple
else:
    NamedTuple = type.__new__(_TupleMaker, "NamedTuple", (), {})


def _method(
    cls: type, name: str, arguments: Sequence[str], defaults: dict[str, Any], body: str, scope: dict[str, Any]
) -> FunctionType:
    """Make a method whose `body` calls its arguments `_0`, `_1` and so on. Equal bodies are compiled once."""
    assert tuple(defaults) == tuple(arguments[len(arguments) - len(defaults) :]), f"{cls}: defaults must come last"
    code, real = _compiled(len(arguments), body), {f"_{index}": each for index, each in enumerate(arguments)}
    code = code.replace(
        co_name=name,
        co_qualname=f"{cls.__qualname__}.{name}",
        co_varnames=tuple(map(real.get, code.co_varnames, code.co_varnames)),
        co_consts=tuple(map(real.get, code.co_consts, code.co_consts)),
    )
    return FunctionType(code, scope, name, tuple(defaults.values()))


@cache
def _compiled(count: int, body: str) -> CodeType:
    scope: dict[str, Any] = {}
    exec(f"def method(self, {', '.join(f'_{index}' for index in range(count))}):\n {body}", scope)
    return scope["method"].__code__
