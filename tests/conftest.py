"""Settings and fixtures for every test."""

import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from tools.vendor_oracle import Oracle, OracleUnavailableError

# BLAS reads these when numpy is first imported. Its threads only fight with pytest-xdist's processes.
for variable in ("OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ.setdefault(variable, "1")

os.environ["DEPTHAI_TELEMETRY"] = "0"

settings.register_profile(
    "ncc", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("ncc")


@pytest.fixture(scope="session")
def vendor():
    """Intel's compiler and host library, as an `Oracle`. With NCC_REQUIRE_ORACLE=1 its absence is a failure."""
    try:
        return Oracle.setup()
    except OracleUnavailableError as error:
        reason = f"the vendor oracle is unavailable: {error}"
    if os.environ.get("NCC_REQUIRE_ORACLE") == "1":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def zoo():
    """The folder of real networks: NAME.pb or NAME.onnx, with the framework's results in NAME.npz."""
    folder = os.environ.get("NCC_ZOO")
    if not folder:
        pytest.skip("set NCC_ZOO to a folder of real networks")
    if not Path(folder).is_dir():
        pytest.fail(f"NCC_ZOO names {folder}, which is not a folder", pytrace=False)
    return Path(folder)
