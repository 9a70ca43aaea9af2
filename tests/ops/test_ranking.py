import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from anydet.ops.ranking import stable_top


@given(
    st.lists(st.sampled_from([-torch.inf, -1.0, 0.0, 0.5, 2.0]), min_size=1, max_size=80), st.data()
)
def test_the_exported_top_breaks_ties_as_a_stable_sort_does(row, data):
    values, count = torch.tensor([row, row[::-1]]), data.draw(st.integers(1, len(row)))
    assert_close(stable_top.kernels["export"](values, count), stable_top(values, count))
