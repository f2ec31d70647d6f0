"""The diagnostic log tells what went wrong, and holds no secret."""

import io
import logging
import sys
from urllib.parse import quote

import pytest

from farm import diagnostics, progress
from farm.errors import InputError, describe, ignoring
from farm.report.live import LiveDisplay

log = logging.getLogger("farm.example")


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(diagnostics, "_secrets", set())
    return tmp_path / "diagnostic.log"


def test_the_file_has_news_and_ignored_errors_of_its_block_and_nothing_from_libraries(file):
    for attempt in ("first", "second"):
        with diagnostics.written_to(file):
            progress.note(attempt)
            logging.getLogger("botocore.endpoint").warning("a whole request")
            with ignoring(OSError):
                (file.parent / "absent").read_bytes()
        log.info("outside")
    first, ignored, second, _ = file.read_text().splitlines()
    assert first.endswith("farm.progress: first")
    assert second.endswith("farm.progress: second")
    assert "FileNotFoundError" in ignored
    assert "absent' (in test_the_file_has_news" in ignored


def test_secrets_are_hidden_in_messages_and_tracebacks_however_they_are_quoted(file, monkeypatch, capsys):
    secret, key = "hunter/2\\\xe9 tail", "-----BEGIN-----\nkeymaterial\n"
    monkeypatch.setenv("AWS_SESSION_TOKEN", "from-the-environment")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    diagnostics.hide(secret, key, None, "")
    with diagnostics.shown(), diagnostics.written_to(file):
        log.debug("%s %r %r %s %r", secret, secret, secret.encode(), quote(secret, safe=""), key)
        log.info("https://me:p@ssword@example.org/a?signature=abc false \x1b[2Jfrom-the-environment")
        try:
            raise KeyError(secret)
        except KeyError as error:
            describe(error)
    for text in (file.read_text(), capsys.readouterr().err):
        assert "https://example.org/a false ***\n" in text
        assert "Traceback" in text
        assert "KeyError: '***'" in text
        assert not [word for word in ("hunter", "tail", "keymaterial", "ssword", "abc") if word in text]


@pytest.mark.parametrize(("error", "has_traceback"), [(InputError("Wrong."), False), (KeyError("k"), True)])
def test_the_error_that_ends_the_block_is_written(file, error, has_traceback):
    with pytest.raises(type(error)), diagnostics.written_to(file):
        raise error
    assert repr(error) in file.read_text()
    assert ("Traceback" in file.read_text()) == has_traceback


def test_a_file_that_cannot_be_written_disturbs_nothing_and_is_tried_again(file, capsys):
    file.mkdir()
    with diagnostics.written_to(file):
        log.info("lost")
        file.rmdir()
        log.info("kept")
    assert [line.split()[-1] for line in file.read_text().splitlines()] == ["kept"]
    assert capsys.readouterr() == ("", "")


def test_lines_go_above_the_live_table_and_news_is_not_shown_twice(monkeypatch):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", terminal)
    with diagnostics.shown(), LiveDisplay(terminal) as live, progress.shown_by(live):
        progress.show_table(["cell"], [["cp312"]])
        progress.note("news")
        log.info("[bold]call")
    shown = terminal.getvalue()
    assert shown.count("news") == 1
    assert "\x1b[2K" in shown.partition("news")[2].partition("farm.example: [bold]call")[0]
    assert "[bold]call\n" in shown
