"""Generate Grafana's dashboards, and its alert rules from Prometheus's. Usage: python deploy/grafana/generate.py"""

import json
import re
from pathlib import Path
from string import ascii_uppercase
from typing import Any, NamedTuple

import yaml

GRAFANA_DIRECTORY = Path(__file__).parent
PROMETHEUS_RULES_PATH = GRAFANA_DIRECTORY.parent / "prometheus/rules.yml"
DATA_SOURCE = {"type": "prometheus", "uid": "offnominal-prometheus"}
# Grafana escapes regular expression syntax only in multi-value variables, so every variable is one, and needs `=~`.
ASSET_SELECTOR = 'asset=~"$asset"'
DEPLOYMENT_SELECTOR = 'deployment=~"$deployment"'
DEPLOYMENT_VARIABLE = {"deployment": "label_values(offnominal_ready, deployment)"}
METRIC_PATTERN = re.compile(r"(?P<name>\b(?:offnominal|process)_\w+)(?:\{(?P<matchers>.*?)\})?")

GRID_WIDTH = 24
STAT_PANEL_HEIGHT = 4
PANEL_HEIGHT = 8
REFRESH_ON_TIME_RANGE_CHANGE = 2
SORT_ALPHABETICALLY = 1
RULE_QUERY_RANGE_SECONDS = 600


class Panel(NamedTuple):
    """A dashboard panel. `queries` maps legends to PromQL; `repeat` is a variable with one panel per value."""

    kind: str
    title: str
    queries: dict[str, str]
    width: int = GRID_WIDTH // 2
    unit: str = "short"
    repeat: str | None = None


def select_deployment(query: str) -> str:
    """Return the PromQL `query` with `DEPLOYMENT_SELECTOR` on each of its metrics."""

    def add_matcher(match: re.Match[str]) -> str:
        matchers = ", ".join(filter(None, [DEPLOYMENT_SELECTOR, match["matchers"]]))
        return f"{match['name']}{{{matchers}}}"

    return METRIC_PATTERN.sub(add_matcher, query)


def build_alerts_panel(selector: str) -> Panel:
    """Return a table of the alerts that match the PromQL label `selector`."""
    query = f"max by (deployment, asset, id, severity, handling, summary) (offnominal_alert{{{selector}}})"
    return Panel("table", "Open alerts", {"": query}, width=GRID_WIDTH)


def build_series_panel(title: str, legend: str, query: str, unit: str = "short") -> Panel:
    """Return a time series of `query`. `legend` is a Grafana template, and `unit` a Grafana unit ID."""
    return Panel("timeseries", title, {legend: query}, unit=unit)


def build_stat_panel(title: str, query: str) -> Panel:
    """Return a panel that shows the current value of `query`."""
    return Panel("stat", title, {"": query}, width=GRID_WIDTH // 4)


def build_rate_panel(title: str, counter: str, *labels: str) -> Panel:
    """Return a time series of the per-second rate of `counter`, a name without its prefix, summed by `labels`."""
    legend = " ".join("{{" + label + "}}" for label in labels) or title
    return build_series_panel(title, legend, f"sum by ({', '.join(labels)}) (rate(offnominal_{counter}[5m]))", "ops")


SIGNAL_QUERIES = {
    legend: f'max(offnominal_signal_{legend}{{{ASSET_SELECTOR}, signal=~"$signal"}})'
    for legend in ("observed", "expected")
}
LATENCY_QUERY = "histogram_quantile(0.99, sum by (topic, le) (rate(offnominal_latency_seconds_bucket[5m])))"
DASHBOARDS = {
    "fleet": [
        build_stat_panel("Assets", "sum(offnominal_assets)"),
        build_stat_panel("Assets learning a baseline", 'sum(offnominal_assets{baseline="learning"})'),
        build_stat_panel("Critical alerts", 'sum(offnominal_open_alerts{severity="critical"}) or vector(0)'),
        build_stat_panel("Fault types", "sum(offnominal_fault_types)"),
        build_alerts_panel('kind!~"flaw|coverage"'),
        build_series_panel(
            "Top 10 assets by level (threshold 1)",
            "{{asset}}",
            "topk(10, max by (asset) (offnominal_asset_level))",
        ),
        build_series_panel(
            "Open alerts by kind", "{{severity}} {{kind}}", "sum by (kind, severity) (offnominal_open_alerts)"
        ),
        build_series_panel("Assets by state", "{{state}}", "sum by (state) (offnominal_asset_states)"),
    ],
    "engine": [
        build_alerts_panel(ASSET_SELECTOR),
        build_series_panel("Level (threshold 1)", "level", f"max(offnominal_asset_level{{{ASSET_SELECTOR}}})"),
        build_series_panel("Frame score (threshold 1)", "score", f"max(offnominal_asset_score{{{ASSET_SELECTOR}}})"),
        Panel("timeseries", "$signal", SIGNAL_QUERIES, width=GRID_WIDTH, unit="none", repeat="signal"),
    ],
    "inspections": [
        build_alerts_panel('kind=~"flaw|coverage"'),
        build_series_panel(
            "Coverage", "{{inspection}}", "max by (inspection) (offnominal_inspection_coverage_ratio)", "percentunit"
        ),
        build_series_panel("Published lines", "{{inspection}}", "max by (inspection) (offnominal_inspection_lines)"),
        build_rate_panel("A-scans per second", "ascans_total"),
        build_series_panel("Open inspections", "open", "sum(offnominal_open_inspections)"),
    ],
    "health": [
        build_stat_panel("Ready workers", "sum(offnominal_ready)"),
        build_stat_panel("Model drift", "max(offnominal_model_drift)"),
        build_stat_panel("Discontinuities", "sum(offnominal_discontinuities_total)"),
        build_stat_panel("Catalogue exemplars", "sum(offnominal_catalogue_exemplars)"),
        build_rate_panel("Frames per second", "frames_total"),
        build_series_panel("Consumer lag (records)", "{{topic}}", "sum by (topic) (offnominal_lag_records)"),
        build_series_panel("Latency, 99th percentile", "{{topic}}", LATENCY_QUERY, "s"),
        build_series_panel(
            "Dead letters in 5 minutes", "{{reason}}", "sum by (reason) (increase(offnominal_dead_letters_total[5m]))"
        ),
        build_series_panel("CPU usage (cores)", "{{instance}}", "rate(process_cpu_seconds_total[5m])"),
        build_series_panel("Resident memory", "{{instance}}", "process_resident_memory_bytes", "bytes"),
        Panel("table", "Active models", {"": "count by (engine_type, version) (offnominal_model_info)"}),
        build_rate_panel("Reconnects per second", "reconnects_total", "topic"),
    ],
}
TEMPLATE_VARIABLES = {
    "engine": {
        "asset": "label_values(offnominal_asset_level, asset)",
        "signal": f"label_values(offnominal_signal_observed{{{ASSET_SELECTOR}}}, signal)",
    }
}


def encode_panel(panel: Panel, panel_id: int, grid_position: dict[str, int]) -> dict[str, Any]:
    """Return Grafana's JSON model of `panel`. `grid_position` has the keys x, y, w and h."""
    is_instant = panel.kind != "timeseries"
    is_table = panel.kind == "table"
    query_options = {"instant": is_instant, "range": not is_instant, "format": "table" if is_table else "time_series"}
    hide_time_and_value = {"id": "organize", "options": {"excludeByName": {"Time": True, "Value": True}}}
    model = {
        "id": panel_id,
        "type": panel.kind,
        "title": panel.title,
        "datasource": DATA_SOURCE,
        "gridPos": grid_position,
        "fieldConfig": {"defaults": {"unit": panel.unit}, "overrides": []},
        "targets": [
            {"refId": ref_id, "expr": select_deployment(query), "legendFormat": legend} | query_options
            for ref_id, (legend, query) in zip(ascii_uppercase, panel.queries.items(), strict=False)
        ],
        "transformations": [hide_time_and_value] if is_table else [],
    }
    if panel.repeat:
        model |= {"repeat": panel.repeat, "repeatDirection": "h", "maxPerRow": 3}
    return model


def lay_out_panels(panels: list[Panel]) -> list[dict[str, Any]]:
    """Return the JSON models of `panels`, placed from left to right in rows of `GRID_WIDTH`."""
    models = []
    x = 0
    y = 0
    for panel_id, panel in enumerate(panels, start=1):
        height = STAT_PANEL_HEIGHT if panel.kind == "stat" else PANEL_HEIGHT
        models.append(encode_panel(panel, panel_id, {"x": x, "y": y, "w": panel.width, "h": height}))
        x += panel.width
        if x >= GRID_WIDTH:
            x = 0
            y += height
    return models


def encode_variable(name: str, query: str) -> dict[str, Any]:
    """Return the JSON model of the template variable `name`, whose values come from `query`."""
    model = {
        "name": name,
        "type": "query",
        "datasource": DATA_SOURCE,
        "query": query,
        "refresh": REFRESH_ON_TIME_RANGE_CHANGE,
        "sort": SORT_ALPHABETICALLY,
        "multi": True,
    }
    if name == "signal":
        model |= {"includeAll": True, "current": {"text": "All", "value": "$__all"}}
    return model


def encode_dashboard(name: str) -> dict[str, Any]:
    """Return the JSON model of the dashboard `name`, a key of `DASHBOARDS`."""
    queries = {variable: select_deployment(query) for variable, query in TEMPLATE_VARIABLES.get(name, {}).items()}
    variables = [encode_variable(variable, query) for variable, query in (DEPLOYMENT_VARIABLE | queries).items()]
    return {
        "uid": f"offnominal-{name}",
        "title": f"offnominal: {name}",
        "tags": ["offnominal"],
        "links": [{"type": "dashboards", "tags": ["offnominal"], "keepTime": True, "includeVars": True}],
        "schemaVersion": 39,
        "refresh": "30s",
        "time": {"from": "now-6h", "to": "now"},
        "templating": {"list": variables},
        "panels": lay_out_panels(DASHBOARDS[name]),
    }


def convert_rule(rule: dict[str, Any]) -> dict[str, Any]:
    """Return the Prometheus `rule` in Grafana's format. Every series of its query fires, regardless of its value.

    As in Prometheus, annotations see the query's labels, a rule label replaces one, and an empty label is dropped.
    """
    query = {"refId": "A", "expr": rule["expr"], "instant": True, "range": False}
    condition = {"refId": "B", "type": "math", "expression": "is_number($A)"}
    time_range = {"from": RULE_QUERY_RANGE_SECONDS, "to": 0}
    return {
        "uid": f"offnominal-{rule['alert'].lower()}",
        "title": rule["alert"],
        "condition": "B",
        "data": [
            {"refId": "A", "datasourceUid": DATA_SOURCE["uid"], "relativeTimeRange": time_range, "model": query},
            {"refId": "B", "datasourceUid": "__expr__", "model": condition},
        ],
        "for": rule.get("for", "0s"),
        "noDataState": "OK",
        # A Prometheus outage fails every rule's query. Only MonitorDown fires, so that the outage pages once.
        "execErrState": "Alerting" if rule["alert"] == "MonitorDown" else "KeepLast",
        "labels": rule.get("labels", {}),
        "annotations": rule["annotations"],
    }


def render_files() -> dict[Path, str]:
    """Return the text of each generated file, by path."""
    (prometheus_group,) = yaml.safe_load(PROMETHEUS_RULES_PATH.read_text())["groups"]
    grafana_group = {
        "name": prometheus_group["name"],
        "folder": "offnominal",
        "interval": "20s",
        "rules": [convert_rule(rule) for rule in prometheus_group["rules"]],
    }
    documents = {f"dashboards/{name}.json": encode_dashboard(name) for name in DASHBOARDS}
    documents["provisioning/alerting/rules.json"] = {"apiVersion": 1, "groups": [grafana_group]}
    return {GRAFANA_DIRECTORY / name: json.dumps(document, indent=1) + "\n" for name, document in documents.items()}


if __name__ == "__main__":
    for path, text in render_files().items():
        path.write_text(text)
