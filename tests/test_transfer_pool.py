"""Connections to a server that allows few."""

import threading
from concurrent.futures import ThreadPoolExecutor

from daybreak.transfer.pool import Pool


def test_one_that_is_turned_away_waits_for_one_that_is_still_logging_in():
    logging_in, turned_away = threading.Event(), threading.Event()

    def connect():
        if logging_in.is_set():
            raise ConnectionResetError
        logging_in.set()
        turned_away.wait()
        return "the only one"

    def use():
        with pool.lend() as connection:
            return connection

    pool = Pool(connect)
    with ThreadPoolExecutor(2) as threads:
        first = threads.submit(use)
        logging_in.wait()
        second = threads.submit(use)
        threading.Timer(0.2, turned_away.set).start()  # its refusal gives no signal to await
        assert first.result() == second.result() == "the only one"
