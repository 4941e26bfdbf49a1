"""The starting or joining of Ray. An embedded Ray is kept on loopback by means that rest on Ray's internals (2.61)."""

import logging
import os
import secrets
import signal
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

import ray
from ray._common.network_utils import is_localhost, parse_address
from ray._private import ray_constants, services, utils
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader

from hmstudy.cluster.tasks import EMBEDDED, USERS_HOME
from hmstudy.errors import HmstudyError, InputError
from hmstudy.machine import allowed_cpus, allowed_memory
from hmstudy.signals import in_main_thread, uninterrupted, unwinding_on_sigterm

CONNECT_SECONDS = 10
OBJECTS_SHARE, MOST_OBJECT_BYTES = 0.2, 2 * 10**9
"""The size of an embedded Ray's object store. What does not fit there goes to disk."""
LONGEST_TEMPORARY_PATH = 30
"""The longest temporary directory, in bytes, that Ray can use: its sockets lie below it, in paths of at most 107."""
HTTP2_GREETING, HTTP2_SETTINGS = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", b"\x04"


@contextmanager
def connected(cpus: int | None = None, address: str | None = None) -> Iterator[None]:
    """Use the caller's Ray if it has one, else the cluster at `address`, else an embedded Ray for this block."""
    if ray.is_initialized():
        yield
        return
    with ExitStack() as stack:
        stack.enter_context(unwinding_on_sigterm())
        # Ray relays its warnings, and what simulators print, to standard output, which belongs to tables.
        stack.enter_context(redirect_stdout(sys.stderr))
        if address:
            stack.callback(ray.shutdown)
            _join(address)
        else:
            scratch = stack.enter_context(private_scratch())
            stack.callback(_stop_embedded)
            with uninterrupted(), loopback_only(scratch):
                _init("local", include_dashboard=False, _temp_dir=str(scratch), **_allocation(cpus))
        yield


def _allocation(cpus: int | None) -> dict[str, Any]:
    """Return the resources of an embedded Ray. By itself it sees a container's share, but not `taskset` or Slurm's."""
    memory = allowed_memory()
    objects = int(min(max(OBJECTS_SHARE * memory, ray_constants.OBJECT_STORE_MINIMUM_MEMORY_BYTES), MOST_OBJECT_BYTES))
    return {
        "num_cpus": cpus or max(1, min(allowed_cpus(), utils.get_num_cpus(override_docker_cpu_warning=True))),
        "num_gpus": 0,
        "object_store_memory": objects,
        "_memory": memory - objects,
        "labels": {EMBEDDED: "true"},
    }


def _init(address: str, **options: Any) -> None:
    with (
        # Under `uv run`, Ray would upload the working directory and build a new environment for its workers.
        _replaced(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        # Ray would take SIGTERM over for good.
        _replaced(utils, "set_sigterm_handler", lambda handler: None),
    ):
        before = signal.getsignal(signal.SIGTERM)
        ray.init(address, logging_level=logging.ERROR, **options)
    if in_main_thread():
        # Its C++ side has put a stack dump in front of the handler.
        signal.signal(signal.SIGTERM, before)


def _stop_embedded() -> None:
    with uninterrupted():
        ray.shutdown(wait_for_processes=True)


@contextmanager
def private_scratch() -> Iterator[Path]:
    """Yield a temporary folder for Ray's own files, with an authentication token that serves only this runtime."""
    parent = None if len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TEMPORARY_PATH else "/tmp"
    with tempfile.TemporaryDirectory(prefix="hm", dir=parent, ignore_cleanup_errors=True) as scratch:
        token = Path(scratch, "token")
        token.write_text(secrets.token_hex(32))
        with _environment(RAY_AUTH_TOKEN_PATH=str(token)):
            AuthenticationTokenLoader.instance().reset_cache()
            try:
                yield Path(scratch)
            finally:
                AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def loopback_only(scratch: Path) -> Iterator[None]:
    """Keep the Ray processes that start in this block from making or accepting connections beyond this machine."""
    # Finding this file, the dashboard process does not ask cloud metadata services where it is.
    (scratch / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "HOME": str(scratch),
        USERS_HOME: str(Path.home()),
        "PYTHONUSERBASE": site.getuserbase(),
        # Despite its name, this makes Ray use 127.0.0.1 on Linux too, and not find its address through a DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        # One report is posted even with statistics off.
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    }
    with _environment(**settings), _replaced(ray_constants, "ENABLE_RAY_CLUSTER", False):
        yield


def _join(address: str) -> None:
    try:
        if address == "auto":
            address = services.get_ray_address_from_environment(address, None) or address
        host, port = ("://" not in address and parse_address(address)) or ("", "")
        if not (host and port.isdigit() and int(port) < 2**16):
            raise InputError(f"the address {address!r} must be auto, or the head node's HOST:PORT (often port 6379)")
        _require_answer(host, int(port))
        with _replaced(
            ray_constants, "ENABLE_RAY_CLUSTER", ray_constants.ENABLE_RAY_CLUSTER and not is_localhost(host)
        ):
            _init(address)
    except (OSError, RuntimeError, ray.exceptions.RayError) as error:
        raise HmstudyError(f"cannot join a Ray cluster at {address}: {error}") from None


def _require_answer(host: str, port: int) -> None:
    """Raise ConnectionError unless a Ray head seems to answer here, as Ray itself would retry for many minutes.

    The head speaks gRPC, so it answers an HTTP/2 greeting.
    """
    try:
        with socket.create_connection((host, port), timeout=CONNECT_SECONDS) as connection:
            connection.sendall(HTTP2_GREETING)
            answer = connection.recv(4)
    except OSError as error:
        raise ConnectionError(f"it does not answer ({error.strerror or error}). Is its head node running?") from None
    if answer[3:] != HTTP2_SETTINGS and not ray_constants.env_bool("RAY_USE_TLS", False):
        raise ConnectionError(
            "something else answers there. Give the head's own port (often 6379), not the dashboard's."
        )


@contextmanager
def _environment(**settings: str) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _replaced(module: ModuleType, name: str, value: object) -> Iterator[None]:
    """Replace an attribute of one of Ray's modules for the length of this block.

    Setting the environment would not do: Ray reads it on import, which the caller may have done long ago.
    """
    before = getattr(module, name)
    setattr(module, name, value)
    try:
        yield
    finally:
        setattr(module, name, before)
