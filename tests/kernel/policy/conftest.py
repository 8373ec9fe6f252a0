import pytest

from support.classifier import running_classifier
from support.puppets import puppet_stage


@pytest.fixture
def stage(tmp_path):
    with puppet_stage(tmp_path) as stage:
        yield stage


@pytest.fixture(scope="module")
def classifier():
    with running_classifier() as classifier:
        yield classifier
