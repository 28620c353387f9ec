import os
import subprocess
import sys

import psutil
import pytest

from boxwright_pipelines.flows.processes import process_group
from tests.pipelines.flows.waiting import all_ended, wait_for

# A child that starts one of its own, as DVC starts a stage. That one shrugs off SIGTERM.
FAMILY = ["sh", "-c", "(trap '' TERM; echo ready; exec sleep 600) & wait"]


def test_leaving_the_block_ends_grandchildren_too(tmp_path):
    with pytest.raises(KeyboardInterrupt), process_group(FAMILY, tmp_path, os.environ) as child:  # noqa: PT012
        child.stdout.readline()
        family = psutil.Process(child.pid).children()
        raise KeyboardInterrupt
    assert len(family) == 1
    wait_for(lambda: all_ended(family))


def test_killing_the_parent_outright_ends_them_all():
    script = f"""
import os, time
from boxwright_pipelines.flows.processes import process_group
with process_group({FAMILY!r}, ".", os.environ) as child:
    print(child.stdout.readline(), flush=True)
    time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as parent:
        parent.stdout.readline()
        family = psutil.Process(parent.pid).children(recursive=True)
        parent.kill()
    assert len(family) == 3
    wait_for(lambda: all_ended(family))
