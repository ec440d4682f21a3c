import os
from pathlib import Path

import pytest
from node import node
from release import Release


@pytest.fixture(scope="session")
def cluster():
    folder = os.environ.get("QLINEAR_ISOLATED")
    assert folder, "these tests change the network and /etc, so run ./dev check-cluster"
    with node(sorted(Path(folder, "images").glob("*.tar"))) as started:
        yield started


@pytest.fixture
def release(cluster, request):
    """Not yet installed. It is named after the test's first word."""
    with Release(cluster, request.node.name.split("_")[1]) as made:
        yield made
