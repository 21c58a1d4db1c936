import pytest

from tests.support.catalogue import CatalogueRecorder


@pytest.fixture
def recorder(model):
    return CatalogueRecorder(model)
