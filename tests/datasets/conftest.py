import pytest

from tests.datasets.folders import Checked, make


@pytest.fixture
def check(tmp_path):
    """Writes these files, and checks the folder with these settings."""
    return lambda files, **settings: Checked(make(tmp_path / "set", files), **settings)
