"""Deadlines for tests. A stick that is meant to work gets long ones, so that a busy machine cannot fail a test."""

from ncc.runtime.usb.deadlines import DEADLINES

NO_IDLING = {"settling": 0.02, "read_poll": 0.05, "reset_response": 0.2, "boot_rom_after_failure": 0.1}
WAITS = ("discovery", "transfer", "reappearance", "permission", "response", "command", "inference", "boot_rom")
SHORT_S = 0.3


def shorten(monkeypatch, *names):
    for name in names or WAITS:
        monkeypatch.setattr(DEADLINES, name, SHORT_S)
    monkeypatch.setattr(DEADLINES, "ping_period", 0.05)
