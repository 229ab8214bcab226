"""Intel's own Myriad compiler and host library (OpenVINO 2021.4.2), as an oracle for tests and benchmarks."""

from tools.vendor_oracle.environment import OracleUnavailableError
from tools.vendor_oracle.oracle import Job, Oracle, Outcome

__all__ = ["Job", "Oracle", "OracleUnavailableError", "Outcome"]
