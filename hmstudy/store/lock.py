"""One writer to a folder. A dead writer's lock does not block the next."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from uuid import uuid4

from filelock import FileLock, Timeout

from hmstudy.errors import HmstudyError
from hmstudy.store.folder import Folder

LOCK = ".writer.lock"
HEARTBEAT_SECONDS = 2.0
LEASE_SECONDS = 10.0

_held: set[tuple[str, int]] = set()


@contextmanager
def writing(folder: Folder) -> Iterator[None]:
    """Hold the folder's lock. A thread that holds it already may enter again."""
    holder = (str(folder), threading.get_ident())
    if holder in _held:
        yield
        return
    folder.create()
    with _file_lock(folder) if folder.local else _lease(folder):
        _held.add(holder)
        try:
            yield
        finally:
            _held.remove(holder)


def has_writer(folder: Folder) -> bool:
    if not folder.exists(LOCK):
        return False
    if not folder.local:
        beat = _last_beat(folder)
        return beat is not None and time.time() - beat[1] < LEASE_SECONDS
    try:
        with FileLock(folder.local / LOCK, timeout=0):
            return False
    except OSError as error:
        # Any other error is a folder that we may read but not write.
        return isinstance(error, Timeout)


def _busy(folder: Folder) -> HmstudyError:
    return HmstudyError(f"another hmstudy is writing to {folder}. Wait for it to end, or choose another folder.")


@contextmanager
def _file_lock(folder: Folder) -> Iterator[None]:
    """The operating system releases this lock when its holder dies."""
    try:
        # The short wait is for `has_writer`, which holds the lock for an instant.
        held = FileLock(f"{folder.local}/{LOCK}").acquire(timeout=0.5)
    except Timeout:
        raise _busy(folder) from None
    with held:
        yield


def _last_beat(folder: Folder) -> tuple[str, float] | None:
    try:
        writer, when = folder.read(LOCK).decode().split()
    except FileNotFoundError:
        return None
    return writer, float(when)


@contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """An object store has no locks, so the writer keeps rewriting a file. One that has stopped changing is dead."""
    # Watching for a change needs no agreement between two machines' clocks.
    seen, deadline = _last_beat(folder), time.monotonic() + LEASE_SECONDS
    while seen and time.monotonic() < deadline:
        time.sleep(HEARTBEAT_SECONDS / 4)
        if (now := _last_beat(folder)) and now != seen:
            raise _busy(folder)
        seen = now

    me, released = uuid4().hex, threading.Event()

    def beat() -> None:
        # Of one length always: Arrow asks for an object's size and then its bytes, and a beat can come between.
        folder.write(LOCK, f"{me} {time.time():020.6f}".encode())

    def keep_beating() -> None:
        while not released.wait(HEARTBEAT_SECONDS):
            with suppress(HmstudyError):
                beat()

    beat()
    # Of two writers that start together, the later write wins.
    time.sleep(HEARTBEAT_SECONDS / 4)
    if (now := _last_beat(folder)) and now[0] != me:
        raise _busy(folder)
    heart = threading.Thread(target=keep_beating, daemon=True)
    heart.start()
    try:
        yield
    finally:
        released.set()
        heart.join()
        folder.delete(LOCK)
