import asyncio
from types import SimpleNamespace

import pytest

from offnominal.daemon.kafka import oauth
from offnominal.daemon.kafka.oauth import ClientCredentialsProvider
from offnominal.daemon.settings import load_settings
from offnominal.models.errors import AuthorizationError, BrokerUnavailableError, ConfigurationError
from tests.support.token_endpoint import CLIENT_ID, CLIENT_SECRET, run_token_endpoint

LOGIN = {"sasl_mechanism": "OAUTHBEARER", "sasl_username": CLIENT_ID, "sasl_password": CLIENT_SECRET}


@pytest.fixture
def endpoint():
    with run_token_endpoint() as endpoint:
        yield endpoint


@pytest.fixture
def provider(endpoint):
    return ClientCredentialsProvider(load_settings(sasl_oauth_token_url=endpoint.url, **LOGIN))


@pytest.fixture
def get_token_at(provider, monkeypatch):
    def get_token(seconds):
        monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: seconds))
        return asyncio.run(provider.token())

    return get_token


def test_concurrent_connections_share_one_token(provider, endpoint):
    async def get_tokens():
        return await asyncio.gather(*(provider.token() for _ in range(5)))

    assert asyncio.run(get_tokens()) == endpoint.tokens * 5


def test_token_is_replaced_before_it_expires(get_token_at, endpoint):
    tokens = [get_token_at(seconds) for seconds in (0, 2000, 3000)]
    assert [endpoint.tokens.index(token) for token in tokens] == [0, 0, 1]


def test_token_is_used_through_an_outage_until_it_expires(get_token_at, endpoint):
    token = get_token_at(0)
    endpoint.failure_status = 503
    assert get_token_at(3000) == token
    with pytest.raises(ConnectionError, match="HTTP status 503"):
        get_token_at(3600)
    endpoint.failure_status = None
    assert get_token_at(3602) == endpoint.tokens[1]


@pytest.mark.parametrize(
    ("status", "expected_error"),
    [(401, AuthorizationError), (429, BrokerUnavailableError), (404, ConfigurationError), (200, ConfigurationError)],
)
def test_failed_request_is_classified(provider, endpoint, status, expected_error):
    endpoint.failure_status = status
    with pytest.raises(ConnectionError):
        asyncio.run(provider.token())
    assert isinstance(provider.last_error, expected_error)


@pytest.mark.parametrize(
    ("settings", "expected_text"),
    [
        ({}, "must be set together"),
        ({"sasl_oauth_token_url": "http://issuer.invalid/token"}, "must be an https URL"),
        ({"sasl_oauth_token_url": "https://id:secret@issuer.invalid/token"}, "from sasl_username"),
        ({"sasl_oauth_token_url": "https://issuer.invalid", "sasl_oauth_extensions": {"a": "\x01"}}, "extensions"),
    ],
)
def test_invalid_settings_are_refused(settings, expected_text):
    with pytest.raises(ConfigurationError, match=expected_text):
        load_settings(**LOGIN, **settings)
