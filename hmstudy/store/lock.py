"""One writer to a folder. A dead writer's lock does not block the next."""

import errno
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from uuid import uuid4

from filelock import FileLock, Timeout

from hmstudy.errors import HmstudyError
from hmstudy.store.folder import Folder

LOCK, LEASE = ".writer.lock", ".writer.lease"
NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
"""What network file systems answer when they are mounted without locks."""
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
    with _file_lock(folder) or _lease(folder):
        _held.add(holder)
        try:
            yield
        finally:
            _held.remove(holder)


def has_writer(folder: Folder) -> bool:
    if (beat := _last_beat(folder)) and time.time() - beat[1] < LEASE_SECONDS:
        return True
    if not (folder.local and folder.exists(LOCK)):
        return False
    try:
        with FileLock(folder.local / LOCK, timeout=0, fallback_to_soft=False):
            return False
    except OSError as error:
        # Any other error is a folder that has no locks, or that we may read but not write.
        return isinstance(error, Timeout)


def _busy(folder: Folder) -> HmstudyError:
    return HmstudyError(f"another hmstudy is writing to {folder}. Wait for it to end, or choose another folder.")


def _file_lock(folder: Folder) -> AbstractContextManager[object] | None:
    """Take a lock that the operating system releases when its holder dies. Return None if the folder has no locks."""
    if not folder.local:
        return None
    try:
        # The short wait is for `has_writer`, which holds the lock for an instant.
        return FileLock(folder.local / LOCK, fallback_to_soft=False).acquire(timeout=0.5)
    except Timeout:
        raise _busy(folder) from None
    except OSError as error:
        if error.errno in NO_LOCKS:
            return None
        raise


def _last_beat(folder: Folder) -> tuple[str, float] | None:
    try:
        writer, when = folder.read(LEASE).decode().split()
    except FileNotFoundError:
        return None
    return writer, float(when)


@contextmanager
def _lease(folder: Folder) -> Iterator[None]:
    """Hold a folder that has no locks by rewriting a file. A writer whose file has stopped changing counts as dead."""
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
        folder.write(LEASE, f"{me} {time.time():020.6f}".encode())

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
        folder.delete(LEASE)
