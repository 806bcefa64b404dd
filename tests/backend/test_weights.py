"""Constants with the same bits are stored once, and no others."""

import numpy as np
import pytest

from tensel.backend.host.weights import Weights, view_of


def test_equal_arrays_share_their_place_whatever_their_strides():
    weights, array = Weights(), np.arange(600.0).reshape(20, 30)
    array[3, 4] = np.nan
    assert weights.offset_of(array) == weights.offset_of(np.asfortranarray(array))
    assert weights.size < 2 * array.nbytes


@pytest.mark.parametrize("value", [1.0, -0.0])
def test_one_element_anywhere_keeps_arrays_apart(value):
    weights, arrays = Weights(), [np.zeros(200) for _ in range(201)]
    for place, array in enumerate(arrays[1:]):
        array[place] = value
    offsets = [weights.offset_of(array) for array in arrays]
    packed = weights.finish()
    for offset, array in zip(offsets, arrays, strict=True):
        assert view_of(packed, offset, array).tobytes() == array.tobytes()
