"""The logical names of the Kafka topics, which are also their actual names under default settings."""

from enum import StrEnum

DEFAULT_TOPIC_PREFIX = "offnominal"


class Topic(StrEnum):
    FRAMES = "offnominal.frames"
    ASCANS = "offnominal.ascans"
    ALERTS = "offnominal.alerts"
    TRACES = "offnominal.traces"
    SCORES = "offnominal.scores"
    EPISODES = "offnominal.episodes"
    FAULT_TYPES = "offnominal.fault-types"
    DEAD_LETTERS = "offnominal.dead-letters"
    COMMANDS = "offnominal.commands"
    MODELS = "offnominal.models"


INPUT_TOPICS = (Topic.FRAMES, Topic.ASCANS, Topic.EPISODES, Topic.ALERTS)
"""Each has an agent, and a state topic for its checkpoints."""

ROUTED_TOPICS = (Topic.FRAMES, Topic.ASCANS)
"""Their records are routed to the home partition of their asset or inspection, whichever partition they arrive on."""

SINGLE_PARTITION_TOPICS = (Topic.EPISODES, Topic.FAULT_TYPES, Topic.COMMANDS, Topic.MODELS)
"""Their readers need a total order, so every record goes to partition 0."""


def get_state_topic(input_topic: str) -> str:
    """Return the topic whose partition N holds the checkpoint of partition N of `input_topic`."""
    return f"{input_topic}.state"


def get_homes_topic(input_topic: str) -> str:
    """Return the topic that holds the home partition of each asset or inspection of `input_topic`."""
    return f"{get_state_topic(input_topic)}.homes"


def get_forwarded_topic(input_topic: str) -> str:
    """Return the topic whose partition N holds the records that are forwarded to partition N of `input_topic`."""
    return f"{get_state_topic(input_topic)}.forwarded"
