"""How `relay-pg run` answers signals."""

import itertools
import signal
import socket
import threading
from contextlib import suppress

from relay_pg.processor import Processor
from relay_pg.tools.logs import log


def stop_on_signals(processor: Processor) -> None:
    """The first SIGTERM or SIGINT drains, and a second cancels."""
    order = itertools.count()
    announced = threading.Event()

    def announce() -> None:
        announced.set()
        log.info("Draining: running work will finish. Signal again to cancel it")

    def stop(*_: object) -> None:
        if next(order) == 0:
            processor.stop()
            # A wrapper such as `timeout` signals its child and then its group: that is one request.
            timer = threading.Timer(0.05, announce)
            timer.daemon = True
            timer.start()
        elif announced.is_set():
            processor.stop(cancel=True)
            log.info("Cancelling running work")

    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, stop)


def wait_until_stopped(processor: Processor) -> None:
    """Like `processor.wait()`, but it also wakes for a signal that lands on another thread.
    Python runs the handler only when the main thread wakes."""
    reader, writer = socket.socketpair()

    def hang_up() -> None:
        with suppress(Exception):  # The main thread raises it.
            processor.wait()
        writer.shutdown(socket.SHUT_WR)

    with reader, writer:
        reader.setblocking(True)  # Whatever default timeout a handlers module has set.
        writer.setblocking(False)
        previous = signal.set_wakeup_fd(writer.fileno())
        threading.Thread(target=hang_up, name="relay-waiter", daemon=True).start()
        try:
            while reader.recv(64):
                pass
        finally:
            signal.set_wakeup_fd(previous)
    processor.wait()
