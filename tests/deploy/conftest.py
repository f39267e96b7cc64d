import pytest
import yaml

from tests.support.repo import CASES


@pytest.fixture
def everything():
    return yaml.safe_load((CASES / "chart" / "everything.yaml").read_text())
