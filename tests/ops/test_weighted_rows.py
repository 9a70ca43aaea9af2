import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from anydet.ops.bins import weighted_rows


@given(st.integers(1, 40), st.integers(0, 30), st.integers(1, 16), st.booleans())
def test_values_and_gradients_are_those_of_indexing(table_rows, sums, terms, weights_learn):
    torch.manual_seed(0)
    table = torch.randn(table_rows, 5, requires_grad=True)
    rows = torch.randint(table_rows, (sums, terms))  # some are read often, and some never
    weights = torch.randn(sums, terms, requires_grad=weights_learn)
    inputs = (table, weights) if weights_learn else (table,)
    actual = weighted_rows(table, rows, weights)
    expected = (table[rows] * weights[..., None]).sum(1)
    gradient = torch.randn(5, sums).T
    assert_close(actual, expected)
    gradients = (torch.autograd.grad(each, inputs, gradient) for each in (actual, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-5)
