"""The bound on per-asset series."""

from offnominal.agents.engines.asset_metrics import MAX_ASSETS, MAX_SERIES, TopAssetMetrics


def build_message(number, signal_count):
    readings = dict.fromkeys(map(str, range(signal_count)), 1.0)
    return {"asset": str(number), "level": number, "score": 0, "observed": readings, "expected": readings}


def list_assets(metrics):
    return {int(sample.labels[0]) for sample in metrics.collect_gauges()}


def test_assets_with_highest_levels_get_series():
    metrics = TopAssetMetrics(1)
    metrics.update_assets(build_message(number, 1) for number in range(500))
    assert list_assets(metrics) == set(range(500 - MAX_ASSETS, 500))


def test_series_count_is_bounded_with_many_signals():
    metrics = TopAssetMetrics(50)
    metrics.update_assets(build_message(number, 50) for number in range(500))
    assert 0 < len(list(metrics.collect_gauges())) <= MAX_SERIES


def test_removed_asset_has_no_series():
    metrics = TopAssetMetrics(1)
    metrics.update_assets(build_message(number, 1) for number in range(2))
    metrics.remove_assets({"0"})
    assert list_assets(metrics) == {1}
