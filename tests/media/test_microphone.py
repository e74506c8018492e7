"""Tests of microphone input, with a stub in place of PortAudio."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

from persid.core.errors import PersidError
from persid.media.microphone import open_microphone


def test_open_microphone_reports_a_portaudio_failure(tmp_path, monkeypatch):
    (tmp_path / "sounddevice.py").write_text(
        "class PortAudioError(Exception): pass\nraise PortAudioError('no sound server')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "sounddevice", raising=False)
    with pytest.raises(PersidError, match="no sound server"):
        open_microphone(None, print)


@pytest.mark.parametrize("overflow", [False, True])
def test_open_microphone_warns_once_of_an_overflow(monkeypatch, overflow):
    callbacks, warnings = [], []

    def send_block():
        callbacks[0](np.ones((5, 1), np.int16), 5, None, SimpleNamespace(input_overflow=overflow))

    def open_stream(callback, **options):
        callbacks.append(callback)
        send_block()
        return nullcontext()

    sounddevice = SimpleNamespace(
        InputStream=open_stream, query_devices=lambda kind: {}, PortAudioError=ArithmeticError
    )
    monkeypatch.setitem(sys.modules, "sounddevice", sounddevice)
    blocks, _ = open_microphone(16_000, warnings.append)
    for _ in range(3):
        assert len(next(blocks)) == 5
        send_block()
    assert len(warnings) == overflow
