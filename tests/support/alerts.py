"""Builders of alerts, and of the messages that the dashboard shows with them."""

from offnominal.agents.alert import Alert
from offnominal.agents.json_codec import encode_json
from offnominal.agents.timestamps import format_timestamp


def build_alert(alert_id="a", state="firing", *, time=0, **fields):
    """Return a warning about asset `engine-<alert_id>` at Unix time `time`. `fields` override the defaults."""
    defaults = {
        "kind": "component",
        "asset": f"engine-{alert_id}",
        "onset": format_timestamp(0),
        "severity": "warning",
        "score": 2.0,
        "summary": "",
        "model": "",
    }
    return Alert(id=alert_id, state=state, time=format_timestamp(time), **(defaults | fields))


def encode_fault_type(**fields):
    """Return a message of the fault-types topic. `fields` override the defaults."""
    defaults = {
        "id": "type-1",
        "kind": "component",
        "signature": {"egt_k": 4.0},
        "episodes": 1,
        "latest_episodes": ["a"],
        "assets": ["engine-a"],
        "first_seen": format_timestamp(0),
        "last_seen": format_timestamp(0),
        "name": None,
        "engine_type": "default",
    }
    return encode_json(defaults | fields)


def encode_score(**fields):
    """Return a message of the scores topic. `fields` override the defaults."""
    defaults = {
        "asset": "engine-a",
        "time": format_timestamp(0),
        "level": 0.5,
        "learning": False,
        "observed": {"egt_k": None},
        "expected": {"egt_k": 800.0},
    }
    return encode_json(defaults | fields)


def encode_trace(**fields):
    """Return a message of the traces topic. `fields` override the defaults."""
    defaults = {
        "asset": "tube",
        "inspection": "scan-1",
        "line": 0,
        "tof_us": [10.1, None],
        "nominal_tof_us": [10.0, 10.0],
        "coverage": 0.5,
        "last": False,
        "sound_speed_m_s": 1500.0,
    }
    return encode_json(defaults | fields)
