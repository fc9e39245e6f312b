import os
import shutil
from pathlib import Path

import pytest

from d3rl import notebook_utils


def test_a_video_is_embedded_in_the_output(monkeypatch):
    shown = []
    monkeypatch.setattr("IPython.display.display", shown.append)
    Path("clip.mp4").write_bytes(b"abc")
    notebook_utils.render_video(Path("clip.mp4"))
    assert 'src="data:video/mp4;base64,YWJj"' in shown[0]._repr_html_()
    with pytest.raises(FileNotFoundError, match="other.mp4"):
        notebook_utils.render_video("other.mp4")


@pytest.mark.skipif(shutil.which("Xvfb") is None, reason="Xvfb is not installed")
def test_one_virtual_display_is_started(monkeypatch):
    monkeypatch.setenv("DISPLAY", "none")
    try:
        notebook_utils.start_virtual_display()
        first = os.environ["DISPLAY"]
        notebook_utils.start_virtual_display()
        assert os.environ["DISPLAY"] == first == f":{notebook_utils._display().display}"
        assert notebook_utils._display().is_alive()
    finally:
        notebook_utils._display().stop()
        notebook_utils._display.cache_clear()


def test_without_xvfb_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setenv("PATH", "")
    with pytest.raises(FileNotFoundError, match="apt install xvfb"):
        notebook_utils.start_virtual_display()
