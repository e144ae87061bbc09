import io
import sys
import threading

import pytest

from onboard import progress


@pytest.mark.parametrize("terminal", [True, False])
def test_slow_work_shows_on_a_terminal_only_and_leaves_no_trace(terminal, monkeypatch, eventually):
    asked, stderr = threading.Event(), io.StringIO()
    stderr.isatty = lambda: asked.set() or terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "TICK_S", 0.001)
    with pytest.raises(KeyboardInterrupt), progress.working("sorting"):
        eventually(asked.is_set)
        raise KeyboardInterrupt
    shown = stderr.getvalue()
    assert "sorting: " in shown and shown.endswith(progress.CLEAR_LINE) if terminal else not shown
