"""Run by test_ray_engine.py inside an empty network namespace: runs a job, and reports all that touched the network."""

import contextlib
import fcntl
import functools
import json
import runpy
import socket
import struct
import sys
import threading
import time
from pathlib import Path

import psutil
import ray  # Imported first, as in a user's notebook: the guard must hold all the same.
import torch

import tss_ray as tss
from tss_ray.runs.execution.engine import Observer

SET_FLAGS, UP = 0x8914, 0x1


def unroutable_packets():
    """With only loopback up, any attempt to reach another address, a name server included, adds to this."""
    names, values = (line.split() for line in Path("/proc/net/snmp").read_text().splitlines()[:2])
    six = Path("/proc/net/snmp6").read_text().split() if Path("/proc/net/snmp6").exists() else ["Ip6OutNoRoutes", "0"]
    return int(values[names.index("OutNoRoutes")]) + int(six[six.index("Ip6OutNoRoutes") + 1])


def watch(listeners):
    while True:
        listeners.update(each.laddr.ip for each in psutil.net_connections("tcp") if each.status == "LISTEN")
        time.sleep(0.2)


class Notes(Observer, list):
    def note(self, text):
        self.append(text)


with socket.socket() as probe:
    with contextlib.suppress(OSError):
        probe.connect(("127.0.0.1", 9))  # loopback is still down, so this shows that the counter counts
    counted = unroutable_packets()
    fcntl.ioctl(probe, SET_FLAGS, struct.pack("16sH22x", b"lo", UP))
ray.init = functools.partial(ray.init, num_gpus=1)  # as on a Mac
torch.cuda.is_available = lambda: False
listeners, notes = set(), Notes()
threading.Thread(target=watch, args=(listeners,), daemon=True).start()
module = runpy.run_path(str(Path(sys.argv[1]).with_name("net.py")))["build"]()  # whose class no worker can import
tss.run(sys.argv[1], ["engine=ray", "workers=2", "device=auto"], observer=notes, model=module)
with contextlib.suppress(ray.exceptions.RaySystemError):
    ray.put(0)  # as a thread that outlives the run would; by default this starts a new Ray
report = {"control": counted, "outside": unroutable_packets() - counted, "listeners": list(listeners), "notes": notes}
Path(sys.argv[2]).write_text(json.dumps(report | {"restarted": ray.is_initialized()}))
