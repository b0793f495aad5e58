import subprocess
import sys

import pytest
from helpers import TINY, flags, users_environment

from yolo_rs import onednn

pytestmark = pytest.mark.skipif(not onednn.ONLY_AVX2, reason="for AVX2 without AVX-512")

TRAIN_AND_DETECT = """
import sys, numpy, yolo_rs, yolo_rs.train
assert yolo_rs.train.main(sys.argv[1:]) == 0
for model in ("run", "run/export"):
    yolo_rs.load(model)(numpy.zeros((96, 96, 3), "uint8"))
"""


def run(folder, program, *arguments):
    env = users_environment() | {"ONEDNN_VERBOSE": "1"}
    command = [sys.executable, "-c", program, *arguments]
    return subprocess.check_output(command, cwd=folder, env=env, text=True, errors="replace")


def test_a_run_uses_onednn_and_never_its_slow_convolution(shapes, tmp_path):
    log = run(tmp_path, TRAIN_AND_DETECT, *flags(data=shapes, workdir="run", steps=2, **TINY))
    assert "backward_weights" in log
    assert "convolution,ref" not in log


@pytest.mark.parametrize(
    "settings", ["'fast'", "'rsod_dense', batch_size=1", "'yolov4', micro_batch=1"]
)
def test_it_is_off_where_training_would_not_gain(settings, tmp_path):
    program = (
        "import os; from yolo_rs.config import load_config; from yolo_rs.training import job; "
        f"job.choose_kernels(load_config({settings})); print(os.environ['{onednn.SWITCH}'])"
    )
    assert run(tmp_path, program).strip() == "0"
