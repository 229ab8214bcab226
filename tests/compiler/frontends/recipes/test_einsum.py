import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ncc.compiler.builder import Builder
from ncc.compiler.errors import NodeError
from ncc.compiler.frontends.recipes.einsum import einsum

SIZES = {"a": 2, "b": 3, "c": 4, "D": 1, "E": 5}


def check(equation, *shapes):
    arrays = [np.random.default_rng(index).standard_normal(shape) for index, shape in enumerate(shapes)]
    b = Builder()
    result, want = einsum(b, equation, [b.constant(array) for array in arrays]), np.einsum(equation, *arrays)
    assert result.shape == want.shape
    np.testing.assert_allclose(result.data, want, rtol=1e-3, atol=1e-3)


@given(st.lists(st.text(list(SIZES), max_size=4), min_size=1, max_size=3), st.data())
def test_any_equation_matches_numpy(terms, data):
    labels = data.draw(st.permutations(sorted(set("".join(terms)))))
    output = data.draw(st.sampled_from(["", *(f"->{''.join(labels[:count])}" for count in range(len(labels) + 1))]))
    check(",".join(terms) + output, *([SIZES[label] for label in term] for term in terms))


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("...ij, ...jk -> ...ik", [(2, 1, 3, 4), (5, 4, 2)]),
        ("i...,i", [(3, 2, 4), (3,)]),
        ("...ii->...i", [(2, 3, 3)]),
        ("ij,ij->i", [(2, 1), (2, 3)]),
    ],
)
def test_ellipses_and_broadcasting(equation, shapes):
    check(equation, *shapes)


@pytest.mark.parametrize(
    "equation", ["ij", "ij,j", "ij,jk->z", "ij,jk->ii", "i1,jk", "ij,ij", "......,jk", "ijk...,jk"]
)
def test_a_wrong_equation_is_refused(equation):
    b = Builder()
    with pytest.raises(NodeError):
        einsum(b, equation, [b.input((2, 3)), b.input((3, 4))])
