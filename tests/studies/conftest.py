import pytest

from covey.studies.report.report import Report


@pytest.fixture
def no_page(monkeypatch):
    """Drawing a report's figures takes most of a tiny study's time."""
    monkeypatch.setattr(Report, "write", lambda _, out: out)
