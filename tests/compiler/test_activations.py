import warnings

import numpy as np
import pytest

from ncc.compiler import ops


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sigmoid_is_accurate_in_both_tails_and_silent_beyond_them(dtype):
    x = np.concatenate([np.linspace(-80, 80, 641), [-np.inf, -1e4, 1e4, np.inf]]).astype(dtype)
    with warnings.catch_warnings(action="error"):
        result = ops.Unary(ops.UnaryFn.SIGMOID).evaluate(x)
    assert result.dtype == dtype
    np.testing.assert_allclose(result, np.exp(-np.logaddexp(0, -x.astype(np.float64))), rtol=5e-7)
