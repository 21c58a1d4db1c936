"""The format and the chunk keys of a fleet's checkpoint. Listing its assets needs no model."""

from collections.abc import Iterator, Mapping

from offnominal.agents.serialization import StorageFormat

FORMAT = StorageFormat("fleet checkpoint", version=3, min_version=2)
ASSETS_PREFIX = "assets/"
REFERENCE_KEY = "basis"
RELEARNED_KEY = "relearned"


def list_assets(chunks: Mapping[str, bytes]) -> Iterator[tuple[str, float, int]]:
    """Yield each monitored asset in `chunks`: its name, its latest frame's Unix time, and the frames left to learn."""
    for key, data in chunks.items():
        if not key.startswith(ASSETS_PREFIX):
            continue
        version, metadata, arrays = FORMAT.deserialize(data)
        latest_times = arrays["latest" if version == 2 else "clocks.latest"].tolist()
        remaining_frames = arrays["to_learn" if version == 2 else "baselines.remaining_frames"].tolist()
        for asset, latest_time, frame_count in zip(metadata["assets"], latest_times, remaining_frames, strict=True):
            if latest_time >= 0:  # a provisional asset has no scored frame
                yield asset, latest_time, round(frame_count)
