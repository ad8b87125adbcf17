import pytest

from multibox.data.shapes import draw_dataset


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A small data set that no test may change."""
    return draw_dataset(tmp_path_factory.mktemp("data") / "shapes", train=12, val=5, test=0)
