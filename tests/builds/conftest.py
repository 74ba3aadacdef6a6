import shutil

import pytest


@pytest.fixture(scope="module", autouse=True)
def free_the_disk(request, tmp_path_factory):
    """Delete a file's workspaces once its tests have passed. Together they would take over 30 GB."""
    base = tmp_path_factory.getbasetemp()
    earlier = set(base.iterdir())
    failures = request.session.testsfailed
    yield
    if request.session.testsfailed == failures:
        for folder in set(base.iterdir()) - earlier:
            shutil.rmtree(folder, ignore_errors=True)
