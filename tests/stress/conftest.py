import random

import pytest

from pyctl.bench import programs
from stress.crowd import Crowd
from stress.health import kernel_complaints


@pytest.fixture(autouse=True)
def quiet_kernel():
    kernel_complaints()
    random.seed(0)
    yield
    assert not (log := kernel_complaints()), log


@pytest.fixture(scope="session")
def built_programs():
    with programs.built() as folder:
        yield folder


@pytest.fixture
def crowd(built_programs, tmp_path):
    crowd = Crowd(built_programs, tmp_path)
    yield crowd
    crowd.disperse()
