import pytest


@pytest.fixture
def path(tmp_path):
    """For a save, in a folder that does not exist yet."""
    return tmp_path / "saves" / "save.bin"
