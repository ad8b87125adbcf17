"""Runs a script under OpenCV 5, which cannot share a process with the OpenCV 4 of the tests."""

import os
import subprocess
import sys
from pathlib import Path

import pytest


def run_in_opencv(major, script, folder):
    """What `script` prints when run in `folder`."""
    environment = dict(os.environ)
    if major == 5:
        packages = os.environ.get("MULTIBOX_TEST_OPENCV5")
        if not packages or not Path(packages).is_dir():
            stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            stop("Point MULTIBOX_TEST_OPENCV5 at a folder that holds OpenCV 5's cv2")
        environment["PYTHONPATH"] = str(Path(packages).resolve())
    check = f"import cv2; assert cv2.__version__.startswith('{major}.'), cv2.__version__\n"
    command = [sys.executable, "-c", check + script]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout
