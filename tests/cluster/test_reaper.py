import subprocess
import sys

import psutil

from support.jobs import wait_until

DRIVER = """
import pathlib, psutil, sys, time
from tss_ray.cluster.reaper import reaped

ours, users = psutil.Popen(["sh", "-c", "sleep 100 & wait"]), psutil.Popen(["sleep", "100"])
with reaped([ours], pathlib.Path(sys.argv[1])):
    while not ours.children():
        time.sleep(0.01)
    print(ours.pid, ours.children()[0].pid, users.pid, flush=True)
    time.sleep(100)
"""


def is_over(process):
    return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE


def test_a_killed_drivers_processes_and_token_go_and_no_other_process(tmp_path):
    (home := tmp_path / "home").mkdir()
    with subprocess.Popen([sys.executable, "-c", DRIVER, home], stdout=subprocess.PIPE) as driver:
        *ours, users = (psutil.Process(int(pid)) for pid in driver.stdout.readline().split())
        driver.kill()
    wait_until(lambda: not home.exists() and all(map(is_over, ours)), seconds=60)
    assert not is_over(users)
    users.kill()
