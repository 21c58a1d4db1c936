import hashlib
from unittest.mock import Mock

import pytest

from offnominal.daemon.kafka import embedded_broker
from offnominal.models.errors import BrokerUnavailableError

JAR = b"the expected content"
JAR_SHA256 = hashlib.sha256(JAR).hexdigest()


@pytest.fixture
def download(monkeypatch, tmp_path):
    """A mock of Maven's download, which returns a file that contains `JAR`."""
    maven_class = Mock()
    monkeypatch.setattr(embedded_broker, "MavenContext", maven_class)
    resolve = maven_class().project().at_version().artifact().resolve
    resolve.return_value = tmp_path / "download"
    resolve.return_value.write_bytes(JAR)
    return resolve


def test_cached_jar_is_not_downloaded(download, tmp_path):
    (tmp_path / "name-1.jar").write_bytes(JAR)
    assert embedded_broker.fetch_jar(tmp_path, "group:name:1", JAR_SHA256) == tmp_path / "name-1.jar"
    download.assert_not_called()


def test_corrupt_cached_jar_is_replaced(download, tmp_path):
    (tmp_path / "name-1.jar").write_bytes(b"truncated")
    assert embedded_broker.fetch_jar(tmp_path, "group:name:1", JAR_SHA256).read_bytes() == JAR


def test_failed_download_means_that_the_broker_is_unavailable(download, tmp_path):
    download.side_effect = OSError("no route")
    with pytest.raises(BrokerUnavailableError, match="cannot download group:name:1"):
        embedded_broker.fetch_jar(tmp_path, "group:name:1", JAR_SHA256)


def test_download_with_another_checksum_is_not_cached(download, tmp_path):
    with pytest.raises(BrokerUnavailableError, match=f"checksum {JAR_SHA256}; expected 00"):
        embedded_broker.fetch_jar(tmp_path, "group:name:1", "00")
    assert not (tmp_path / "name-1.jar").exists()
