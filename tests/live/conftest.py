import pytest

from tests.support.browser import launched, open_tab


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def tab(chromium):
    """The test fails if it leaves anything in `errors`."""
    page = open_tab(chromium)
    yield page
    errors = list(page.errors)
    page.close()
    assert not errors
