"""Access tokens for SASL OAUTHBEARER, from the OAuth 2.0 client credentials grant (RFC 6749, section 4.4)."""

import asyncio
import logging
import time
from http import HTTPStatus
from urllib.parse import quote

import aiohttp
from aiokafka.abc import AbstractTokenProvider
from pydantic import BaseModel, Field, SecretStr, ValidationError

from offnominal.daemon.settings import Settings
from offnominal.daemon.tls import create_client_context
from offnominal.models.errors import AuthorizationError, BrokerUnavailableError, ConfigurationError, OffnominalError

log = logging.getLogger(__name__)

REQUEST_TIMEOUT_SECONDS = 5
RETRY_INTERVAL_SECONDS = 1
REFRESH_FRACTION = 0.8
"""The part of a token's lifetime after which it is replaced."""
DEFAULT_LIFETIME_SECONDS = 60
"""For a response without `expires_in`."""
REJECTION_STATUSES = (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN)
TRANSIENT_STATUSES = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)


class TokenResponse(BaseModel):
    access_token: SecretStr = Field(min_length=1)
    expires_in: float = Field(DEFAULT_LIFETIME_SECONDS, gt=0)


class ClientCredentialsProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Shares one token among all connections. `sasl_username` is the client ID, and `sasl_password` its secret."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._url = str(settings.sasl_oauth_token_url)
        self._tls_context = create_client_context(settings.sasl_oauth_ca_file, "sasl_oauth_ca_file")
        self._lock = asyncio.Lock()
        self._token = ""
        self._refresh_time = 0.0
        self._expiry_time = 0.0
        self.last_error: OffnominalError | None = None
        """Why the latest token request failed, or None if it succeeded."""

    def extensions(self) -> dict[str, str]:
        return self._settings.sasl_oauth_extensions

    async def token(self) -> str:
        """Return an unexpired token, or raise `ConnectionError`, after which aiokafka connects again."""
        async with self._lock:
            # Lifetimes run on the wall clock, because the monotonic one stops while the machine is suspended.
            if time.time() >= self._refresh_time:
                await self._refresh_token()
        if self.last_error and time.time() >= self._expiry_time:
            raise ConnectionError(str(self.last_error))
        return self._token

    async def _refresh_token(self) -> None:
        request_time = time.time()
        try:
            response = await self._request_token()
        except OffnominalError as error:
            if self._token and not self.last_error:
                log.warning("Cannot refresh the access token: %s", error)
            self.last_error = error
            self._refresh_time = time.time() + RETRY_INTERVAL_SECONDS
            return
        self.last_error = None
        self._token = response.access_token.get_secret_value()
        self._refresh_time = request_time + REFRESH_FRACTION * response.expires_in
        self._expiry_time = request_time + response.expires_in

    def _build_authorization_header(self) -> str:
        secret = self._settings.sasl_password.get_secret_value() if self._settings.sasl_password else ""
        return aiohttp.encode_basic_auth(quote(self._settings.sasl_username or "", safe=""), quote(secret, safe=""))

    async def _request_token(self) -> TokenResponse:
        form = {"grant_type": "client_credentials"}
        if self._settings.sasl_oauth_scope:
            form["scope"] = self._settings.sasl_oauth_scope
        headers = {"Authorization": self._build_authorization_header(), "Accept": "application/json"}
        try:
            async with (
                asyncio.timeout(REQUEST_TIMEOUT_SECONDS),
                aiohttp.ClientSession(headers=headers) as session,
                session.post(self._url, data=form, ssl=self._tls_context, allow_redirects=False) as response,
            ):
                return self._parse_response(response.status, await response.read())
        except aiohttp.ClientConnectorCertificateError as error:
            raise ConfigurationError(
                f"the certificate of {self._url} is not trusted: {error.certificate_error}; set sasl_oauth_ca_file"
            ) from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise BrokerUnavailableError(f"cannot reach the token endpoint {self._url}") from error

    def _parse_response(self, status: int, body: bytes) -> TokenResponse:
        """Return the token in `body`. Errors do not quote it, because it can contain secrets."""
        if status in REJECTION_STATUSES:
            raise AuthorizationError(f"{self._url} refused the client ID, secret or scope with HTTP status {status}")
        if status in TRANSIENT_STATUSES or status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise BrokerUnavailableError(f"the token endpoint {self._url} failed with HTTP status {status}")
        try:
            return TokenResponse.model_validate_json(body)
        except ValidationError:
            raise ConfigurationError(
                f"setting sasl_oauth_token_url: {self._url} returned no access token (HTTP status {status})"
            ) from None
