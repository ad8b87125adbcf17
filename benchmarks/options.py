"""The arguments that every benchmark takes."""

import argparse
import os
import platform
import tempfile
from pathlib import Path


def parser(description: str) -> argparse.ArgumentParser:
    arguments = argparse.ArgumentParser(description=description)
    data = os.environ.get("MULTIBOX_TEST_DATA", Path(__file__).parents[2] / "shared" / "data")
    arguments.add_argument("--data", type=Path, default=data, help="the folder of real data sets")
    arguments.add_argument("--out", type=Path, help="where runs go; by default a temporary folder")
    return arguments


def scratch_folder(out: Path | None) -> Path:
    folder = out or Path(tempfile.mkdtemp(prefix="multibox-benchmark-"))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def hardware() -> str:
    import torch

    lines = Path("/proc/cpuinfo").read_text().splitlines() if platform.system() == "Linux" else []
    names = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    units = "with" if torch.cpu._is_avx512_bf16_supported() else "without"
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else "no GPU"
    return (
        f"{(names or [platform.processor()])[0]} {units} bf16 units, {torch.get_num_threads()} "
        f"threads; {gpu}; torch {torch.__version__}"
    )
