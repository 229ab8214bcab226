"""Each class is declared twice, and ours must behave as the standard library's does."""

import copy
import dataclasses
import inspect
import pickle
import typing

import pytest

from ncc.compiler import ops, records
from ncc.compiler.graph import Origin


def declare_frozen(decorate):
    @decorate
    class Base:
        size: int

    @decorate
    class Window(Base):
        stride: int = 1
        note: str = dataclasses.field(default="", compare=False)
        pads: tuple = dataclasses.field(default_factory=tuple, repr=False)

        def __post_init__(self):
            if self.stride < 1:
                raise ValueError

    return Window


def declare_tuple(base):
    class Window(base):
        size: int
        stride: int = 1
        note: str = ""
        pads: tuple = ()

        @property
        def reach(self):
            return self.size * self.stride

    return Window


def matched(item):
    kind = type(item)
    match item:
        case kind(size, stride):
            return size, stride


SHARED_USES = [
    lambda cls: repr(cls(3, note="n", pads=(1,))),
    lambda cls: cls(3).pads,
    lambda cls: list(inspect.signature(cls).parameters),
    lambda cls: [
        cls(3) == other for other in (cls(3, 1), cls(3, 2), cls(3, note="n"), cls(3, pads=(1,)), (3, 1, "", ()))
    ],
    lambda cls: len({cls(3), cls(size=3), cls(3, note="n"), cls(4)}),
    lambda cls: matched(cls(3, 2)),
    lambda cls: repr(copy.deepcopy(cls(3, 2))),
    lambda cls: cls(3, 0).stride,
    lambda cls: cls(),
    lambda cls: cls(3, step=1),
    lambda cls: setattr(cls(3), "size", 4),
    lambda cls: setattr(cls(3), "other", 4),
    lambda cls: delattr(cls(3), "size"),
]
FROZEN_USES = [lambda cls: dataclasses.asdict(dataclasses.replace(cls(3, 2), size=5))]
TUPLE_USES = [
    lambda cls: cls(3, 2)._replace(size=5)._asdict(),
    lambda cls: (cls._make([3, 2, "", ()]).reach, cls._fields, cls.__annotations__),
    lambda cls: cls(3) < cls(3, 2),
]


def outcome(use, cls):
    try:
        return use(cls)
    except (TypeError, ValueError, AttributeError) as error:
        return type(error)


@pytest.mark.parametrize("use", SHARED_USES + FROZEN_USES)
def test_a_frozen_class_behaves_as_a_frozen_dataclass(use):
    standard = declare_frozen(dataclasses.dataclass(frozen=True))

    assert outcome(use, declare_frozen(records.frozen)) == outcome(use, standard)


@pytest.mark.parametrize("use", SHARED_USES + TUPLE_USES)
def test_a_named_tuple_behaves_as_the_standard_one(use):
    assert outcome(use, declare_tuple(records.NamedTuple)) == outcome(use, declare_tuple(typing.NamedTuple))


def test_without_eq_an_instance_equals_only_itself():
    cls = declare_frozen(records.frozen(eq=False))

    assert len({cls(3), cls(3)}) == 2


def test_replacing_a_field_that_a_tuple_lacks_is_an_error():
    with pytest.raises(TypeError, match="step"):
        declare_tuple(records.NamedTuple)(3)._replace(step=2)


@pytest.mark.parametrize("item", [Origin("conv1", "Conv"), ops.Reshape((2, 3)), ops.Select()])
def test_records_survive_pickling(item):
    assert pickle.loads(pickle.dumps(item)) == item
