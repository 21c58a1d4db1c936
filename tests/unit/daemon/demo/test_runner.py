from unittest.mock import Mock

import pytest

from offnominal.daemon.demo.runner import DaemonChild, check_children_running
from offnominal.daemon.kafka.embedded_broker import EmbeddedBroker
from offnominal.models.errors import OffnominalError


def build_process(exit_code):
    return Mock(returncode=exit_code, poll=lambda: exit_code)


@pytest.mark.parametrize(
    ("broker_exit_code", "daemon_exit_code", "expected_exit_code"), [(-9, None, 3), (None, 3, 3), (None, 1, 1)]
)
def test_stopped_child_gives_the_exit_code_of_its_cause(
    tmp_path, broker_exit_code, daemon_exit_code, expected_exit_code
):
    log_path = tmp_path / "log"
    log_path.write_text("the last line\n")
    broker = EmbeddedBroker("", build_process(broker_exit_code), log_path)
    daemon = DaemonChild(build_process(daemon_exit_code), "", log_path)
    with pytest.raises(OffnominalError, match="the last line") as error_info:
        check_children_running(broker, daemon)
    assert error_info.value.exit_code == expected_exit_code
