import pytest

from ncc.backends.myriad.targets import resolve_target
from ncc.compiler.errors import UsageError


@pytest.mark.parametrize(
    ("name", "given", "shaves_slices_streams"),
    [
        ("ncs2", {}, (7, 9, 2)),
        ("ncs2", {"streams": 1}, (16, 19, 1)),
        ("ncs2", {"streams": 3}, (4, 6, 3)),
        ("ncs2", {"shaves": 12}, (12, 19, 1)),
        ("ncs2", {"shaves": 8}, (8, 8, 2)),
        ("ncs2", {"slices": 4}, (4, 4, 2)),
        ("oak", {}, (6, 6, 2)),
        ("oak", {"shaves": 8}, (8, 8, 2)),
        ("oak", {"shaves": 13}, (13, 13, 1)),
        ("ncs", {}, (12, 12, 1)),
    ],
)
def test_what_is_left_open_follows_what_is_given(name, given, shaves_slices_streams):
    target = resolve_target(name, **given)
    assert (target.shaves, target.slices, target.streams) == shaves_slices_streams


@pytest.mark.parametrize(
    ("name", "given", "message"),
    [
        ("ncs3", {}, "unknown target"),
        ("ncs2", {"shaves": 17}, "more than the 16"),
        ("ncs2", {"slices": 10, "streams": 2}, "more than the 19"),
        ("ncs2", {"shaves": 5, "slices": 4}, "needs a CMX slice"),
        ("ncs2", {"streams": 4}, "at most 3"),
        ("ncs", {"shaves": 13}, "more than the 12"),
        ("oak", {"shaves": 0}, "at least 1"),
    ],
)
def test_resources_that_the_chip_lacks_are_refused(name, given, message):
    with pytest.raises(UsageError, match=message):
        resolve_target(name, **given)
