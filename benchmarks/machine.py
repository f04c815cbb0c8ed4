"""The hardware and the versions that a table was measured with."""

import os
import platform
import re
import subprocess
from importlib.metadata import version
from pathlib import Path

import controlplane
from tests.support.programs import program

REAL_PROGRAMS = ("etcd", "kube-apiserver", "kube-scheduler")


def describe(with_kubernetes: bool) -> dict[str, str]:
    model = re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    memory_gib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    facts = {
        "processor": model[1] if model else platform.machine(),
        "cores": str(len(os.sched_getaffinity(0))),
        "memory": f"{memory_gib:.0f} GiB",
        "load average at the start": f"{os.getloadavg()[0]:.1f}",
        platform.system(): platform.release(),
        "Python": platform.python_version(),
        "controlplane": controlplane.__version__,
        **{name: version(name) for name in ("trio", "numpy", "msgspec")},
    }
    for name in REAL_PROGRAMS if with_kubernetes else ():
        facts[name] = (
            subprocess.check_output([program(name), "--version"], text=True).splitlines()[0].split()[-1]
        )
    return facts
