"""TLS client contexts."""

import ssl
from pathlib import Path

from offnominal.models.errors import ConfigurationError


def create_client_context(ca_file: Path | None, setting_name: str) -> ssl.SSLContext:
    """Return a context that verifies the server's certificate chain and host name.

    Args:
        ca_file: The PEM certificates to trust, or None for the system's.
        setting_name: The setting that gave `ca_file`, for the error message.

    Raises:
        ConfigurationError: `ca_file` cannot be loaded.
    """
    try:
        context = ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise ConfigurationError(f"setting {setting_name}: {ca_file} is not a readable PEM certificate") from error
    # Strict mode rejects a CA without the key usage extension, which `openssl req -x509` omits by default.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
