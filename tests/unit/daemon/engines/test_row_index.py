from collections import Counter

import polars as pl

from offnominal.daemon.engines.row_index import add_asset_row_index


def test_index_continues_per_asset_across_batches():
    row_counts = Counter()
    batches = [add_asset_row_index(pl.DataFrame({"asset": list(assets)}), row_counts) for assets in ("aba", "cab")]
    assert pl.concat(batches)["row_index"].to_list() == [0, 0, 1, 0, 2, 1]
