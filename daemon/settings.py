"""The settings. Flags override OFFNOMINAL_* environment variables, which override a TOML file."""

import difflib
import os
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, HttpUrl, SecretStr, ValidationError, model_validator
from pydantic_settings import (
    BaseSettings,
    InitSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from offnominal.agents.commands import DEFAULT_ENGINE_TYPE
from offnominal.agents.json_codec import format_validation_error
from offnominal.agents.timestamps import TimeParser
from offnominal.agents.topics import DEFAULT_TOPIC_PREFIX
from offnominal.models.errors import ConfigurationError

ENV_PREFIX = "OFFNOMINAL_"
LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "[::1]")
TOPIC_NAME_PATTERN = r"^[A-Za-z0-9._-]+$"
KUBERNETES_SERVICE_VARIABLE = re.compile(r".*SERVICE_(HOST|PORT.*)=.*|.*_\d+_TCP.*|.*=tcp://.*")
"""Matches each `NAME=value` that Kubernetes sets for a service, which has `ENV_PREFIX` if it is named offnominal."""
REGISTRY_URL = re.compile(r"https?://[^\s@,?#/][^\s@,?#]*")


def _read_secret(path: Path) -> SecretStr:
    return SecretStr(path.read_text("utf-8-sig").rstrip("\r\n"))


SaslExtensionName = Annotated[str, Field(pattern=r"^[A-Za-z]+$")]
SaslExtensionValue = Annotated[str, Field(pattern=r"^[ -~]+$")]


class EngineType(BaseModel, extra="forbid"):
    """The files of one engine type. `assets` are shell patterns for the keys of the frames that belong to it."""

    model: Path
    classifier: Path | None = None
    assets: list[str] = Field(min_length=1)


class Settings(BaseSettings):
    """The settings of the daemon and of the commands that use Kafka. docs/reference.md describes each field."""

    model_config = SettingsConfigDict(
        env_prefix=ENV_PREFIX, extra="forbid", env_ignore_empty=True, hide_input_in_errors=True
    )

    broker: str = "127.0.0.1:9092"
    topic_prefix: str = Field(DEFAULT_TOPIC_PREFIX, pattern=TOPIC_NAME_PATTERN, max_length=200)
    frames_topic: str | None = Field(None, pattern=TOPIC_NAME_PATTERN, max_length=249)
    ascans_topic: str | None = Field(None, pattern=TOPIC_NAME_PATTERN, max_length=249)
    model: Path | None = None
    classifier: Path | None = None
    engine_types: dict[Annotated[str, Field(pattern=r"^[\w.-]{1,64}$")], EngineType] = {}
    timezone: str | None = None
    time_format: str | None = None
    device: str = "auto"
    http_host: str = "127.0.0.1"
    http_port: int = Field(9464, ge=1, le=65535)
    checkpoint_seconds: float = Field(30, gt=0, le=3600)
    silent_hours: float = Field(72, gt=0)
    linger_seconds: float = Field(120, ge=0)
    log_format: Literal["text", "json"] = "text"
    wait_seconds: float = Field(45, ge=0)
    discard_damaged_checkpoints: bool = False

    tls: bool | None = None
    tls_ca_file: Path | None = None
    tls_cert_file: Path | None = None
    tls_key_file: Path | None = None
    tls_key_password: SecretStr | None = None
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "SCRAM-SHA-512"
    sasl_username: str | None = None
    sasl_password: SecretStr | None = None
    sasl_password_file: Path | None = None
    sasl_oauth_token_url: HttpUrl | None = None
    sasl_oauth_scope: str | None = None
    sasl_oauth_extensions: dict[SaslExtensionName, SaslExtensionValue] = {}
    sasl_oauth_ca_file: Path | None = None

    schema_registry_url: str | None = None
    schema_registry_ca_file: Path | None = None
    schema_registry_username: str | None = None
    schema_registry_password: SecretStr | None = None
    schema_registry_password_file: Path | None = None

    @model_validator(mode="after")
    def _resolve_credentials(self) -> Self:
        if self.sasl_password_file:
            self.sasl_password = _read_secret(self.sasl_password_file)
        if bool(self.sasl_username) != bool(self.sasl_password):
            raise ValueError("sasl_username must be set together with sasl_password or sasl_password_file")
        if self.tls_key_file and not self.tls_cert_file:
            raise ValueError("tls_key_file requires tls_cert_file")
        return self

    @model_validator(mode="after")
    def _resolve_schema_registry(self) -> Self:
        if self.schema_registry_url and not REGISTRY_URL.fullmatch(self.schema_registry_url):
            raise ValueError("schema_registry_url must be one http:// or https:// URL, without credentials")
        if self.schema_registry_password_file:
            self.schema_registry_password = _read_secret(self.schema_registry_password_file)
        if bool(self.schema_registry_username) != bool(self.schema_registry_password):
            raise ValueError(
                "schema_registry_username must be set together with schema_registry_password "
                "or schema_registry_password_file"
            )
        if ":" in (self.schema_registry_username or ""):
            raise ValueError("schema_registry_username must not contain a colon")
        return self

    @model_validator(mode="after")
    def _check_oauth_options(self) -> Self:
        url = self.sasl_oauth_token_url
        if (self.sasl_mechanism == "OAUTHBEARER") != bool(url):
            raise ValueError("sasl_oauth_token_url must be set together with sasl_mechanism = OAUTHBEARER")
        if not url:
            return self
        if not self.sasl_username or url.username or url.password:
            raise ValueError("sasl_oauth_token_url takes its client ID and secret from sasl_username and sasl_password")
        if url.scheme == "http" and self.uses_tls and url.host not in LOOPBACK_HOSTS:
            raise ValueError("sasl_oauth_token_url must be an https URL, unless it is on loopback or tls is false")
        return self

    @model_validator(mode="after")
    def _check_time_options(self) -> Self:
        TimeParser(self.timezone, self.time_format)
        return self

    def get_engine_types(self) -> dict[str, EngineType]:
        """Return `engine_types`, followed by a default type that matches every asset if `model` is set."""
        if self.classifier and not self.model:
            raise ConfigurationError(f"setting classifier ({self.classifier}) requires the setting model")
        if DEFAULT_ENGINE_TYPE in self.engine_types:
            raise ConfigurationError(
                f"setting engine_types: the name {DEFAULT_ENGINE_TYPE!r} is reserved for the setting model"
            )
        engine_types = dict(self.engine_types)
        if self.model:
            engine_types[DEFAULT_ENGINE_TYPE] = EngineType(model=self.model, classifier=self.classifier, assets=["*"])
        return engine_types

    @property
    def uses_tls(self) -> bool:
        """A certificate or a SASL user implies TLS, so a password is sent unencrypted only with `tls = false`."""
        if self.tls is not None:
            return self.tls
        return any((self.tls_ca_file, self.tls_cert_file, self.sasl_username))


class _FallbackSource(InitSettingsSource):
    """Provides only the settings that no earlier source has, so that `engine_types` is replaced and not merged."""

    def __call__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__call__().items() if name not in self.current_state}


def _check_names(names: Iterable[str], valid_names: list[str]) -> None:
    for name in names:
        if name not in valid_names:
            (closest_name,) = difflib.get_close_matches(name, valid_names, n=1, cutoff=0)
            raise ConfigurationError(f"there is no setting {name!r}; did you mean {closest_name}?")


def _check_environment_names() -> None:
    names = [
        name.upper()
        for name, value in os.environ.items()
        if name.upper().startswith(ENV_PREFIX) and not KUBERNETES_SERVICE_VARIABLE.fullmatch(f"{name}={value}")
    ]
    _check_names(names, [ENV_PREFIX + name.upper() for name in (*Settings.model_fields, "config")])


def _read_config_file(path: Path) -> dict[str, Any]:
    # pydantic-settings' own TOML source ignores a missing file and rejects a byte order mark.
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise ConfigurationError(f"{path}: not TOML: {error}") from error
    _check_names(values, list(Settings.model_fields))
    return values


def load_settings(config_path: Path | None = None, **flags: Any) -> Settings:
    """Return the settings from `flags`, the environment and the TOML file at `config_path`, in that precedence.

    A flag whose value is None counts as not given.

    Raises:
        ConfigurationError: A setting has an unknown name or an invalid value, or the file is not TOML.
    """
    _check_environment_names()
    file_values = _read_config_file(config_path) if config_path else {}

    class LayeredSettings(Settings):
        @classmethod
        def settings_customise_sources(
            cls,
            settings_cls: type[BaseSettings],
            init_settings: PydanticBaseSettingsSource,
            env_settings: PydanticBaseSettingsSource,
            dotenv_settings: PydanticBaseSettingsSource,
            file_secret_settings: PydanticBaseSettingsSource,
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            return init_settings, env_settings, _FallbackSource(settings_cls, file_values)

    # The causes are suppressed because they can contain secrets.
    try:
        return LayeredSettings(**{name: value for name, value in flags.items() if value is not None})
    except ValidationError as error:
        raise ConfigurationError(f"setting {format_validation_error(error)}") from None
    except SettingsError as error:
        raise ConfigurationError(f"{error}; give it as JSON") from None
