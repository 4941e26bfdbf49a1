"""The product's own start and stop of Ray, seen from outside its process."""

import ipaddress
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from toy_study import assert_same, processes_marked, wait_for

import hmstudy as hm
from hmstudy.cluster import runtime

# The interface is brought up through Python, so that iproute2 is not needed: SIOCSIFFLAGS, IFF_UP.
LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sh22x', b'lo', 1))"
NAMESPACE = ["unshare", "--net", *([] if os.geteuid() == 0 else ["--map-root-user"])]


def test_on_one_cpu_ray_uses_loopback_alone_and_gives_the_same_numbers(toy, twin, tmp_path, require, unavailable):
    require("strace", "unshare")
    if subprocess.run([*NAMESPACE, "strace", "true"], capture_output=True).returncode:
        unavailable("this user may not trace a process in a network namespace")
    home, trace = tmp_path / "home", tmp_path / "trace"
    home.mkdir()
    # Importing Ray first, as a user's script may, must make no difference.
    script = f"{LOOPBACK_UP}; import ray, hmstudy; hmstudy.run_study({str(toy.path)!r}, {str(toy.out)!r}, cpus=1)"
    strace = ["strace", "-f", "--seccomp-bpf", "-e", "trace=bind,connect,sendto,sendmsg,sendmmsg", "-o", trace]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    settings = {"HOME": str(home), "PYTHONPATH": os.pathsep.join(sys.path), "RAY_ADDRESS": "127.0.0.1:9"}
    subprocess.run([*NAMESPACE, *strace, sys.executable, "-c", script], env=plain | settings, check=True, timeout=300)

    found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"(?:::ffff:)?([^"]+)"', trace.read_text())
    assert len(found) > 20
    assert {address for address in found if not ipaddress.ip_address(address).is_loopback} == set()
    assert not list(home.glob("*ray*"))
    assert_same(hm.load(toy.out), twin.run())


@pytest.mark.skipif(not Path("/proc/self/environ").exists(), reason="processes are found through /proc")
@pytest.mark.parametrize(("stop", "early"), [(signal.SIGINT, False), (signal.SIGTERM, False), (signal.SIGINT, True)])
@pytest.mark.long
def test_a_signal_stops_a_study_and_leaves_no_process(toy, stop, early):
    started = toy.folder / "started"
    command = f'command = ["sh", "-c", "sleep 1000 & echo >> {started}; wait"]'
    toy.path.write_text(re.sub(r"function = .*", command, toy.path.read_text(), flags=re.DOTALL))
    # Ray's workers overwrite their environment with their titles unless told not to.
    mark = {"HMSTUDY_TEST_MARK": str(toy.folder), "SPT_NOENV": "1"}
    driver = toy.start("--cpus", "1", env=os.environ | mark, start_new_session=True)
    try:
        wait_for(lambda: len(processes_marked(toy.folder)) >= 7 and (early or started.exists()))
        # A terminal sends Ctrl-C to the whole process group.
        (os.killpg if stop == signal.SIGINT else os.kill)(driver.pid, stop)
        message = driver.communicate(timeout=60)[1]
    finally:
        driver.kill()
    assert driver.returncode == 128 + stop
    assert message.splitlines()[1].startswith("Stopped.")
    wait_for(lambda: not processes_marked(toy.folder), seconds=10)


@pytest.mark.long
def test_a_driver_killed_at_random_moments_ends_with_the_same_results():
    script = Path(__file__).parents[2] / "benchmarks" / "kill_and_resume.py"
    subprocess.run([sys.executable, script, "--kills", "2"], check=True, timeout=600)


@pytest.mark.parametrize(
    ("server", "cause"), [("closed", "refused"), ("mute", "timed out"), ("http", "something else")]
)
def test_an_address_where_no_ray_answers_is_given_up(toy, monkeypatch, server, cause):
    monkeypatch.setattr(runtime, "CONNECT_SECONDS", 0.2 if server == "mute" else 10)

    def answer():
        with port.accept()[0] as connection:
            connection.recv(100)
            connection.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if server != "closed":
            port.listen()
        if server == "http":
            threading.Thread(target=answer, daemon=True).start()
        address = f"127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(hm.HmstudyError, match=f"cannot join a Ray cluster at {address}: .*{cause}"):
            toy.run(cpus=None, address=address)


@pytest.mark.parametrize("address", ["localhost", "ray://127.0.0.1:9", "127.0.0.1:99999"])
def test_a_malformed_address_is_refused(toy, address):
    with pytest.raises(hm.InputError, match="HOST:PORT"):
        toy.run(cpus=None, address=address)
