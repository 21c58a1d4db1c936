import pytest
from aiokafka import errors

from offnominal.daemon.kafka.client_factory import (
    KafkaClientFactory,
    translate_authorization_errors,
    translate_kafka_errors,
)
from offnominal.daemon.settings import Settings
from offnominal.models.errors import AuthorizationError, BrokerUnavailableError, ConfigurationError, InvalidInputError

CREDENTIALS = {"sasl_username": "me", "sasl_password": "secret"}


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "PLAINTEXT"),
        ({"tls": True}, "SSL"),
        (CREDENTIALS, "SASL_SSL"),
        (CREDENTIALS | {"tls": False}, "SASL_PLAINTEXT"),
    ],
)
def test_security_protocol_follows_the_settings(options, expected):
    assert KafkaClientFactory.from_settings(Settings(**options)).security["security_protocol"] == expected


def test_repr_omits_the_password():
    assert "secret" not in repr(KafkaClientFactory.from_settings(Settings(**CREDENTIALS)))


@pytest.mark.parametrize("setting", ["tls_ca_file", "tls_cert_file"])
def test_unreadable_certificate_names_its_setting(tmp_path, setting):
    with pytest.raises(ConfigurationError, match=setting):
        KafkaClientFactory.from_settings(Settings(**{setting: tmp_path / "absent.pem"}))


@pytest.mark.parametrize(
    ("raised", "expected"),
    [
        (errors.GroupAuthorizationFailedError, AuthorizationError),
        (errors.MessageSizeTooLargeError, InvalidInputError),
        (errors.NodeNotReadyError, BrokerUnavailableError),
        (TimeoutError, BrokerUnavailableError),
        (FileNotFoundError, FileNotFoundError),
    ],
)
def test_kafka_errors_are_translated_by_cause(raised, expected):
    with pytest.raises(expected), translate_kafka_errors("kafka:9092"):
        raise raised


def test_authorization_translation_passes_retriable_errors_through():
    with pytest.raises(errors.NodeNotReadyError), translate_authorization_errors("reading"):
        raise errors.NodeNotReadyError
