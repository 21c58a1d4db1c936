import numpy as np
import pytest

from offnominal.models.arrays import group_row_indices, multiply_in_tiles, split_into_tiles


@pytest.mark.parametrize(("row_count", "tile_count"), [(0, 1), (4, 1), (5, 2)])
def test_last_tile_is_padded_with_zeros(row_count, tile_count):
    tiles = split_into_tiles(np.ones((row_count, 1)), 4)
    assert tiles.shape == (tile_count, 4, 1)
    assert tiles.ravel().tolist() == [1] * row_count + [0] * (4 * tile_count - row_count)


def test_tiled_product_matches_einsum():
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 2, 5))
    matrices = rng.normal(size=(2, 5, 3))
    np.testing.assert_allclose(multiply_in_tiles(rows, matrices), np.einsum("nka,kab->nkb", rows, matrices))


def test_row_indices_are_grouped_by_ascending_label():
    groups = group_row_indices(np.array([7, 2, 7, 5, 2]))
    assert [group.tolist() for group in groups] == [[1, 4], [3], [0, 2]]
