import threading

import pytest

from ncc.runtime.usb.deadlines import DEADLINES
from tests.runtime.usb.deadlines import NO_IDLING, PATIENT


@pytest.fixture
def host(monkeypatch, tmp_path_factory):
    """Give each test its own boot lock and firmware cache, and fail it if it leaves a thread behind."""
    private = tmp_path_factory.mktemp("host")
    monkeypatch.setenv("XDG_CACHE_HOME", str(private))
    monkeypatch.delenv("NCC_FIRMWARE", raising=False)
    monkeypatch.setattr("ncc.runtime.usb.locks._lock_path", lambda: private / "lock")
    for name, seconds in (NO_IDLING | PATIENT).items():
        monkeypatch.setattr(DEADLINES, name, seconds)
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before
