"""Time in tests. A stick that is meant to work gets long deadlines, so that a busy machine cannot fail a test."""

import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

from ncc.runtime.usb.deadlines import DEADLINES
from tests.folders import ROOT

PATIENCE_S = 60
SHORT_S = 0.1
WAITS = ("discovery", "transfer", "reappearance", "permission", "response", "command", "inference", "boot_rom")
NO_IDLING = {"settling": 0.01, "read_poll": 0.02, "reset_response": 0.05, "boot_rom_after_failure": 0.05}
PATIENT = {name: PATIENCE_S for name in WAITS if name not in ("discovery", "permission")}


def shorten(monkeypatch, *names, seconds=SHORT_S):
    for name in names or WAITS:
        monkeypatch.setattr(DEADLINES, name, seconds)
    monkeypatch.setattr(DEADLINES, "ping_period", 0.05)


def wait_until(condition):
    end = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.002)


@contextmanager
def hold_inferences(stick):
    """Keep an attached stick from finishing any inference until the function that this gives is called."""
    gate, submit = threading.Event(), stick.submit
    stick.submit = lambda work: submit(lambda: gate.wait() and work())
    try:
        yield gate.set
    finally:
        gate.set()


@contextmanager
def start(script, *arguments):
    """Run a script in a process that has the tests' deadlines."""
    prelude = f"from ncc.runtime.usb.deadlines import DEADLINES; vars(DEADLINES).update({NO_IDLING | PATIENT})\n"
    with subprocess.Popen(
        [sys.executable, "-c", prelude + script, *arguments],
        stderr=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    ) as child:
        try:
            yield child
        finally:
            child.kill()
