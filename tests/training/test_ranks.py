"""Two CPU ranks under `torchrun`, against one process."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import multibox
from multibox.training.folder import Run
from tests.training.rank import measure
from tests.training.tiny import CPU, TINY


def torchrun(*arguments):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launch = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={port}", "-m"]
    return subprocess.run(
        [sys.executable, "-m", "torch.distributed.run", *launch, *map(str, arguments)],
        cwd=Path(__file__).parents[2],
        env=os.environ | ({"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}),
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_two_ranks_equal_one_process_and_survive_a_kill(shapes, tmp_path):
    trained = multibox.train(shapes, out=tmp_path / "trained", epochs=20, **TINY).best
    killed = torchrun("tests.training.rank", shapes, trained, tmp_path)
    assert "SIGKILL" in killed.stderr, killed.stderr

    alone = measure(shapes, trained, CPU)
    assert alone["ap"] > 0
    for rank in (0, 1):
        shared = torch.load(tmp_path / f"rank-{rank}.pt")
        assert shared["ap"] == pytest.approx(alone["ap"], abs=1e-6)
        for model in ("nano", "ssdlite320-mobilenetv3"):
            for ours, expected in zip(shared[model], alone[model], strict=True):
                assert (ours - expected).norm() < 1e-4 * expected.norm()

    run = Run(tmp_path / "run")
    assert run.state.exists()
    assert not run.report.exists()
    resumed = torchrun("multibox", "train", "--resume", run.folder)
    assert resumed.returncode == 0, resumed.stderr
    assert resumed.stdout.count("Report:") == 1
    assert [row["step"] for row in run.history] == list(range(1, 13))
