"""What a test needs of its machine."""

import os

import pytest


def unavailable(reason):
    """Skips the test. In CI it fails, since a skip there would hide that nothing was tested."""
    if os.environ.get("CI") == "true":
        pytest.fail(reason)
    pytest.skip(reason)
