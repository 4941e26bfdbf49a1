"""A real Slurm of one node, whose daemons are this process's children. `make test-slurm` runs these tests."""

import os
import socket
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from toy_study import wait_for

CONFIGURATION = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthInfo=socket={home}/munge.socket
StateSaveLocation={home}
SlurmdSpoolDir={home}/spool
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=1000
SchedulerParameters=batch_sched_delay=0,sched_min_interval=0,sched_interval=1
SlurmdParameters=config_overrides
MinJobAge=2
NodeName={host} NodeAddr=127.0.0.1 CPUs=8 RealMemory=16000
PartitionName=all Nodes=ALL Default=YES
"""


def output_of(*words):
    return subprocess.run(words, capture_output=True, text=True).stdout.strip()


@pytest.fixture(scope="package", autouse=True)
def slurm():
    if os.environ.get("HMSTUDY_TEST_SLURM") != "1":
        pytest.skip("needs root, slurm-wlm and munge; run make test-slurm")
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == []
    with TemporaryDirectory(prefix="slurm") as home, ExitStack() as stack, pytest.MonkeyPatch.context() as patch:
        Path(home, "slurm.conf").write_text(CONFIGURATION.format(host=socket.gethostname().split(".")[0], home=home))
        patch.setenv("SLURM_CONF", f"{home}/slurm.conf")
        subprocess.run(["mungekey", f"--keyfile={home}/munge.key"], check=True)
        files = [f"--{name}-file={home}/munge.{name}" for name in ("key", "pid", "seed")]
        for words in (
            ["munged", "-Ff", f"--socket={home}/munge.socket", *files],
            ["slurmctld", "-D"],
            ["slurmd", "-D"],
        ):
            log = stack.enter_context(Path(home, f"{words[0]}.log").open("w"))
            stack.callback(stack.enter_context(subprocess.Popen(words, stdout=log, stderr=log)).terminate)
            wait_for(Path(home, "munge.socket").exists, 10)
        wait_for(lambda: output_of("sinfo", "--noheader", "--format=%T") == "idle", 60)
        yield
        output_of("scancel", "--me")
        wait_for(lambda: not output_of("squeue", "--noheader"))
