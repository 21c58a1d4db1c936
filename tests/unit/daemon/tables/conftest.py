import pytest

from offnominal.daemon.tables import text_file


@pytest.fixture(params=[40, text_file.BATCH_CHARACTERS], ids=["small batches", "one batch"])
def each_batch_size(request, monkeypatch):
    monkeypatch.setattr(text_file, "BATCH_CHARACTERS", request.param)
