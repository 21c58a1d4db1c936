"""The shipped Prometheus and Alertmanager configuration on real servers, 15 times faster, with a recording webhook."""

import re
import shutil
import threading
import time
import urllib.parse
import urllib.request
from contextlib import contextmanager
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import NamedTuple

import orjson
import pytest
import yaml

from offnominal.daemon.kafka.embedded_broker import find_free_port
from offnominal.daemon.processes import run_child_process

DEPLOY_DIRECTORY = Path(__file__).parents[2] / "deploy"
PROMETHEUS_DIRECTORY = DEPLOY_DIRECTORY / "prometheus"
ALERTMANAGER = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
RELEASE_RULE = "ReleaseEngineFault"
RELEASE_RULE_GROUP = f"""
  - name: release 0.3.0
    rules:
      - alert: {RELEASE_RULE}
        expr: >-
          max by (asset, id, kind, severity, summary)
          (max_over_time(offnominal_alert{{kind=~"component|sensor|degradation", handling="none"}}[1m]))
        annotations:
          summary: "{{{{ .Labels.summary }}}}"
"""
"""The rule EngineFault of release 0.3.0. It runs beside the shipped rules, to show that the checks can fail."""

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("promtool") and ALERTMANAGER), reason="needs Prometheus and Alertmanager"
)


class Transition(NamedTuple):
    """An alert has begun or ended at the webhook `path`. `time` is from `time.monotonic`."""

    time: float
    path: str
    status: str
    labels: dict[str, str]
    summary: str


class WebhookHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = orjson.loads(self.rfile.read(int(self.headers["Content-Length"])))
        for alert in body["alerts"]:
            self.server.record_alert(self.path, alert)
        self.send_response(HTTPStatus.OK)
        self.end_headers()

    def log_message(self, *arguments):
        pass


class Pager(HTTPServer):
    """Alertmanager's webhook. As at a paging service, an alert that is sent again with the same status is no event."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), WebhookHandler)
        self.prometheus_address = f"127.0.0.1:{find_free_port()}"
        self._transitions = []
        self._latest_by_fingerprint = {}

    def record_alert(self, path, alert):
        latest = self._latest_by_fingerprint.get(alert["fingerprint"])
        if alert["status"] != (latest.status if latest else "resolved"):
            summary = alert["annotations"]["summary"]
            transition = Transition(time.monotonic(), path, alert["status"], alert["labels"], summary)
            self._transitions.append(transition)
            self._latest_by_fingerprint[alert["fingerprint"]] = transition

    def get_transitions(self, rule, status, path="/pager", **labels):
        """Return the transitions to `status`, "firing" or "resolved", of the alerts of `rule` that have `labels`."""
        expected = (labels | {"alertname": rule}).items()
        return [
            item
            for item in list(self._transitions)
            if (item.path, item.status) == (path, status) and expected <= item.labels.items()
        ]

    def get_open_pages(self, rule, **labels):
        """Return the latest transition of each page of `rule` with `labels` that has not ended."""
        latest = list(self._latest_by_fingerprint.values())
        return [item for item in self.get_transitions(rule, "firing", **labels) if item in latest]

    def get_paged_rules(self):
        return {item.labels["alertname"] for item in list(self._transitions) if item.path == "/pager"}

    def query_prometheus(self, query):
        """Return the series of the instant `query`, or None if Prometheus does not respond."""
        url = f"http://{self.prometheus_address}/api/v1/query?{urllib.parse.urlencode({'query': query})}"
        try:
            with urllib.request.urlopen(url) as response:
                return orjson.loads(response.read())["data"]["result"]
        except OSError:
            return None


def _write_configuration(directory, worker_ports, alertmanager_address, webhook_port):
    rules = (PROMETHEUS_DIRECTORY / "rules.yml").read_text() + RELEASE_RULE_GROUP
    for shipped, scaled in {"[1m]": "[4s]", "+ 30 >=": "+ 2 >=", "for: 2m": "for: 8s"}.items():
        assert shipped in rules
        rules = rules.replace(shipped, scaled)
    (directory / "rules.yml").write_text(rules)

    routes = (PROMETHEUS_DIRECTORY / "alertmanager.yml").read_text()
    routes = re.sub(r": (10s|1m)\n", ": 1s\n", routes)
    (directory / "alertmanager.yml").write_text(routes.replace("5001", str(webhook_port)))

    config = yaml.safe_load((PROMETHEUS_DIRECTORY / "prometheus.yml").read_text().replace("15s", "1s"))
    config["alerting"]["alertmanagers"] = [{"static_configs": [{"targets": [alertmanager_address]}]}]
    targets = [f"127.0.0.1:{port}" for port in worker_ports]
    config["scrape_configs"][0] |= {"dns_sd_configs": [], "static_configs": [{"targets": targets}]}
    (directory / "prometheus.yml").write_text(yaml.dump(config))


@contextmanager
def run_pager(directory, worker_ports):
    """Run Prometheus, which scrapes `worker_ports`, and Alertmanager in `directory`, and yield their `Pager`."""
    alertmanager_address = f"127.0.0.1:{find_free_port()}"
    with Pager() as pager, (directory / "prometheus.log").open("wb") as log:
        _write_configuration(directory, worker_ports, alertmanager_address, pager.server_port)
        alertmanager_command = [
            ALERTMANAGER,
            "--config.file=alertmanager.yml",
            f"--web.listen-address={alertmanager_address}",
            "--storage.path=alertmanager-data",
            "--cluster.listen-address=",
        ]
        prometheus_command = [
            "prometheus",
            "--config.file=prometheus.yml",
            f"--web.listen-address={pager.prometheus_address}",
            "--storage.tsdb.path=prometheus-data",
            "--rules.alert.resend-delay=4s",
        ]
        threading.Thread(target=pager.serve_forever, kwargs={"poll_interval": 0.05}).start()
        try:
            with (
                run_child_process(alertmanager_command, log, directory),
                run_child_process(prometheus_command, log, directory),
            ):
                yield pager
        finally:
            pager.shutdown()
