"""`offnominal backtest`."""

import gzip
from pathlib import Path

import polars as pl
import pytest

REFORMATTERS = {
    "bom_crlf": lambda text: b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"),
    "decimal_comma": lambda text: text.replace(b",", b";").replace(b".", b","),
    "tabs": lambda text: text.replace(b",", b"\t"),
    "padding_upper_case": lambda text: text.replace(b",", b" , ").replace(b"egt_k", b"EGT_K") + b"\n\n",
}


def read_directory(name):
    return {path.name: path.read_bytes() for path in Path(name).iterdir()}


def test_output_has_one_row_per_input_row(run_successfully):
    run_successfully("backtest model live.csv --out out")
    frames = pl.read_csv("out/frames.csv")
    inputs = pl.read_csv("live.csv")
    assert frames.columns == ["asset", "time", "score", "alerting", "segment", "state"]
    assert frames["asset"].to_list() == inputs["engine"].to_list()
    assert frames["time"].to_list() == inputs["time"].to_list()


def test_output_marks_exactly_the_faulty_frames(run_successfully):
    run_successfully("backtest model live.csv --out out")
    frames = pl.read_csv("out/frames.csv")
    is_faulty = (frames["asset"] == "known-0") & (frames["time"] >= 1_800_000_100)
    assert (frames["score"] >= 1).to_list() == is_faulty.to_list()
    assert (frames["segment"] != 0).to_list() == is_faulty.to_list()
    assert frames["alerting"].sum() == 196


@pytest.mark.parametrize("reformat", REFORMATTERS.values(), ids=REFORMATTERS)
def test_csv_dialect_does_not_change_the_results(run_successfully, reformat):
    Path("other.csv.gz").write_bytes(gzip.compress(reformat(Path("live.csv").read_bytes())))
    run_successfully("backtest model live.csv --out expected")
    run_successfully("backtest model other.csv.gz --out actual")
    for name in ("frames.csv", "alerts.jsonl"):
        assert Path("actual", name).read_text() == Path("expected", name).read_text()


def test_batch_size_does_not_change_the_results(run_successfully, monkeypatch):
    run_successfully("backtest model live.csv --out expected")
    monkeypatch.setattr("offnominal.daemon.tables.text_file.BATCH_CHARACTERS", 9000)
    monkeypatch.setattr("offnominal.daemon.engines.backtest_output.PART_BYTES", 12_000)
    run_successfully("backtest model live.csv --out actual")
    assert read_directory("actual") == read_directory("expected")


@pytest.fixture
def markup_backtest(run_successfully):
    """The results, in `out`, of a backtest whose faulty asset has a name with HTML and a spreadsheet formula."""
    egt_factor = pl.when(pl.col("time") > 1_800_000_200).then(1.3).otherwise(1)
    table = pl.read_csv("live.csv")
    table = table.with_columns(pl.col("engine").replace("known-0", "=<script>"), pl.col("egt_k") * egt_factor)
    table.write_csv("markup.csv")
    run_successfully("backtest model markup.csv --out out")


@pytest.mark.usefixtures("markup_backtest")
def test_asset_names_are_escaped_in_the_report():
    report = Path("out/report.html").read_text()
    assert "&lt;script&gt;" in report
    assert "<script>" not in report


@pytest.mark.usefixtures("markup_backtest")
def test_asset_names_are_not_formulas_in_the_csv():
    assert pl.read_csv("out/frames.csv")["asset"][0] == "'=<script>"


def test_long_form_in_local_time_gives_the_same_alerts_and_counts_status_words(run_successfully):
    run_successfully("backtest model live.csv --out wide")
    rows = pl.read_csv("live.csv", schema_overrides={"engine": pl.String})
    local_time = pl.from_epoch("time").dt.convert_time_zone("America/Los_Angeles").dt.strftime("%a %b %d %T %Z %Y")
    records = rows.with_columns(local_time).unpivot(index=["time", "engine"]).cast({"value": pl.String})
    records[-1, "value"] = "Bad Input"
    Path("long.csv").write_text(records.write_csv(include_header=False), "utf-16")
    summary = run_successfully(
        "backtest model long.csv --out long --columns time,engine,tag,value --tag tag --value value "
        "--timezone America/Los_Angeles"
    )
    assert Path("long/alerts.jsonl").read_text() == Path("wide/alerts.jsonl").read_text() != ""
    assert f"Status words, read as missing values: 1 in {rows.columns[-1]}." in summary
