"""How close a simulated blob must come to the framework."""

import numpy as np


def assert_close(outputs, expected):
    """Floats lie within 1% of the output's largest magnitude, and integers are exact."""
    assert outputs.keys() == expected.keys()
    for name, want in expected.items():
        assert outputs[name].shape == (want.shape or (1,)), name  # a blob's ports have at least one axis
        tolerance = 0.01 * np.abs(want).max() if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(outputs[name].astype(np.float64), want, rtol=0, atol=tolerance, err_msg=name)
