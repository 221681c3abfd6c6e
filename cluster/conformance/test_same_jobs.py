"""AGENT reads each job file under JOBS as the real Nomad does. `compare_jobs.py` has the rules."""

import subprocess
import sys
from pathlib import Path

import pytest

from harness import AGENT


@pytest.mark.timeout(1800)
def test_real_job_files_give_the_same_json(real_jobs):
    done = subprocess.run([sys.executable, Path(__file__).with_name("compare_jobs.py"), AGENT, real_jobs])
    assert done.returncode == 0
