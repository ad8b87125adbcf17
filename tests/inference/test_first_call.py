"""Two threads that make OpenVINO's first call together can deadlock."""

import threading

from multibox.inference.cpu_engine import CpuEngine
from multibox.models.presets import preset_spec


def test_an_engine_has_run_once_before_any_thread_can_use_it():
    calls = []

    def detect(pixels, threshold, busy):
        calls.append((pixels.shape, threshold, threading.current_thread()))

    CpuEngine(preset_spec("nano", size=(96, 64)), detect, name="test", precision="float32")
    assert calls == [((64, 96, 3), 0, threading.current_thread())]
