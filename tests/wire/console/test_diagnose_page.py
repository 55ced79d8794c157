"""The page that diagnoses a pasted log or a file."""

import gzip

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.xdist_group("console")

ERROR = "torch.OutOfMemoryError: CUDA out of memory."
LOG = f'starting\nTraceback (most recent call last):\n  File "train.py", line 9, in <module>\n{ERROR}\n'


def test_a_log_is_typed_cut_and_pasted_with_the_keyboard(console):
    page = console.go("/diagnose")
    box = page.get_by_label("Log", exact=True)

    console.type(box, LOG)
    for keys in ("Control+a", "Control+x", "Control+Enter"):
        page.keyboard.press(keys)
    expect(page.locator(".notice")).to_contain_text("Paste a log first")
    page.keyboard.press("Control+v")
    expect(page.locator(".summary")).to_contain_text("memory")
    page.keyboard.press("Tab")
    expect(page.get_by_role("button", name="Diagnose")).to_be_focused()

    page.get_by_role("link", name="line 4").click()
    assert box.evaluate("box => box.value.slice(box.selectionStart, box.selectionEnd)") == ERROR


def test_files_that_are_packed_large_or_too_large(console, tmp_path):
    page = console.go("/diagnose")
    box = page.get_by_label("Log", exact=True)

    def open_file(name, content):
        (tmp_path / name).write_bytes(content)
        with page.expect_file_chooser() as chooser:
            page.get_by_role("button", name="Open a file").click()
        chooser.value.set_files(tmp_path / name)

    open_file("job.log.gz", gzip.compress(LOG.encode()))
    expect(page.locator(".summary")).to_contain_text("memory")
    expect(box).to_have_value("")

    open_file("huge.log", bytes(33 << 20))
    expect(page.locator(".notice")).to_contain_text("The log is over 32 MiB.")
    expect(box).to_have_attribute("placeholder", "Paste a log here, or drop a file.")

    open_file("large.log", ("." * 2_000_000 + "\n" + LOG).encode())
    expect(page.locator(".summary")).to_contain_text("memory")
    with page.expect_response("**/api/diagnose"):
        page.get_by_role("button", name="Diagnose").click()
    expect(page.locator(".summary")).to_contain_text("memory")
