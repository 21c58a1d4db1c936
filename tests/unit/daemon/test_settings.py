import orjson
import pytest

from offnominal.daemon.settings import load_settings
from offnominal.models.errors import ConfigurationError


@pytest.fixture
def config_path(tmp_path):
    return tmp_path / "config.toml"


def test_flags_override_variables_which_override_the_file(config_path, monkeypatch):
    config_path.write_text('broker = "file"\ndevice = "file"\nhttp_host = "file"')
    monkeypatch.setenv("OFFNOMINAL_BROKER", "variable")
    monkeypatch.setenv("OFFNOMINAL_DEVICE", "variable")
    settings = load_settings(config_path, broker="flag", device=None)
    assert settings.broker == "flag"
    assert settings.device == "variable"
    assert settings.http_host == "file"


def test_engine_types_variable_replaces_the_table_in_the_file(config_path, monkeypatch):
    config_path.write_text('[engine_types.file]\nmodel = "a"\nassets = ["*"]')
    assert list(load_settings(config_path).engine_types) == ["file"]
    monkeypatch.setenv("OFFNOMINAL_ENGINE_TYPES", '{"variable": {"model": "b", "assets": ["*"]}}')
    assert list(load_settings(config_path).engine_types) == ["variable"]


def test_config_file_may_have_a_byte_order_mark(config_path):
    config_path.write_text('broker = "file"', "utf-8-sig")
    assert load_settings(config_path).broker == "file"


@pytest.mark.parametrize("prefix", ["sasl", "schema_registry"])
def test_password_file_is_read_without_its_line_ending(tmp_path, prefix):
    (tmp_path / "password").write_text("secret \r\n", "utf-8-sig")
    settings = load_settings(**{f"{prefix}_username": "me", f"{prefix}_password_file": tmp_path / "password"})
    assert getattr(settings, f"{prefix}_password").get_secret_value() == "secret "


def test_kubernetes_service_variables_are_ignored(monkeypatch):
    monkeypatch.setenv("OFFNOMINAL_PORT", "tcp://127.0.0.1:9464")
    monkeypatch.setenv("OFFNOMINAL_SERVICE_HOST", "127.0.0.1")
    assert load_settings().http_port == 9464


@pytest.mark.parametrize(
    ("name", "value", "expected_message"),
    [
        ("SASL_PASWORD", "secret", r"'OFFNOMINAL_SASL_PASWORD'; did you mean OFFNOMINAL_SASL_PASSWORD\?$"),
        ("SASL_PASSWORD", "secret", "sasl_username must be set together"),
        ("TLS_KEY_FILE", "key.pem", "requires tls_cert_file"),
        ("SCHEMA_REGISTRY_PASSWORD", "secret", "schema_registry_username must be set together"),
        ("SCHEMA_REGISTRY_URL", "registry:8081", "must be one http:// or https:// URL"),
        ("SCHEMA_REGISTRY_URL", "https://me:secret@registry", "^(?!.*secret).*without credentials$"),
        ("HTTP_PORT", "0", "setting http_port"),
        ("ENGINE_TYPES", "{", "give it as JSON"),
    ],
)
def test_invalid_variable_is_rejected(monkeypatch, name, value, expected_message):
    monkeypatch.setenv(f"OFFNOMINAL_{name}", value)
    with pytest.raises(ConfigurationError, match=expected_message):
        load_settings()


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, False),
        ({"tls_ca_file": "ca.pem"}, True),
        ({"sasl_username": "me", "sasl_password": "secret"}, True),
        ({"sasl_username": "me", "sasl_password": "secret", "tls": False}, False),
    ],
)
def test_credentials_imply_tls_unless_it_is_disabled(flags, expected):
    assert load_settings(**flags).uses_tls is expected


def test_settings_command_masks_secrets(run_cli, monkeypatch):
    monkeypatch.setenv("OFFNOMINAL_SASL_USERNAME", "me")
    monkeypatch.setenv("OFFNOMINAL_SASL_PASSWORD", "secret")
    monkeypatch.setenv("OFFNOMINAL_SCHEMA_REGISTRY_USERNAME", "me")
    monkeypatch.setenv("OFFNOMINAL_SCHEMA_REGISTRY_PASSWORD", "secret")
    result = run_cli("settings", "--json")
    assert result.exit_code == 0
    assert orjson.loads(result.stdout)["sasl_username"] == "me"
    assert "secret" not in result.stdout
