"""The errors that users are meant to see. Each message is one line that names the cause."""

from enum import IntEnum, StrEnum


class ExitCode(IntEnum):
    """The exit status of a command that fails."""

    INVALID_INPUT = 1
    INVALID_USAGE = 2
    BROKER_UNAVAILABLE = 3


class DeadLetterReason(StrEnum):
    """Why a record is rejected. The values are metric labels and dead-letter headers."""

    EMPTY = "empty"
    BAD_JSON = "bad_json"
    BAD_AVRO = "bad_avro"
    BAD_ARROW = "bad_arrow"
    BAD_SCHEMA = "bad_schema"
    BAD_TIME = "bad_time"
    BAD_BLOCK = "bad_block"
    MISSING_FIELD = "missing_field"
    WRONG_TYPE = "wrong_type"
    LATE = "late"
    LIMIT = "limit"
    NO_KEY = "no_key"
    NO_MODEL = "no_model"


class OffnominalError(Exception):
    """The base class. The command line prints the message and exits with `exit_code`."""

    exit_code = ExitCode.INVALID_INPUT


class InvalidInputError(OffnominalError, ValueError):
    """Data or an argument cannot be used."""


class InputFileError(InvalidInputError):
    """A table, a scan or another input file cannot be read."""


class InvalidRecordError(InvalidInputError):
    """A Kafka record cannot be processed, and goes to the dead-letter topic with `reason`."""

    def __init__(self, message: str, reason: DeadLetterReason) -> None:
        super().__init__(message)
        self.reason = reason


class CorruptDataError(InvalidInputError):
    """A model, a classifier or a checkpoint is damaged or incomplete."""


class FormatVersionError(InvalidInputError):
    """Stored data has a format version that this release does not read."""


class ConfigurationError(OffnominalError, ValueError):
    """A setting or a topic's configuration is invalid, or names a resource that is unavailable."""


class AuthorizationError(OffnominalError):
    """Kafka rejected the credentials, or its ACLs forbid an operation."""


class BrokerUnavailableError(OffnominalError, ConnectionError):
    """No Kafka broker answers. A command exits; a running daemon retries, as after any network error."""

    exit_code = ExitCode.BROKER_UNAVAILABLE
