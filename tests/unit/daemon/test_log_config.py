import logging

import orjson

from offnominal.daemon.log_config import JsonFormatter


def test_json_formatter_writes_a_record_as_one_line():
    record = logging.LogRecord("offnominal.test", logging.WARNING, "", 0, "first\n%s", ("second",), None)
    record.created = 0
    line = JsonFormatter().format(record)
    assert "\n" not in line
    assert orjson.loads(line) == {
        "time": "1970-01-01T00:00:00Z",
        "level": "warning",
        "logger": "offnominal.test",
        "message": "first\nsecond",
    }
