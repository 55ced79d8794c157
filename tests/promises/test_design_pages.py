"""The pages for maintainers name only files that exist."""

import re

import pytest

from support.components import ROOT

PAGES = [ROOT / "docs" / "architecture.md", *sorted((ROOT / "docs" / "design").glob("*.md"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_source_file_that_a_page_names_exists(page):
    paths = re.findall(r"`([\w-]+/[\w/-]+\.py)`", page.read_text())
    assert paths
    roots = (ROOT, ROOT / "src" / "trainshed")
    assert [path for path in paths if not any((root / path).exists() for root in roots)] == []
