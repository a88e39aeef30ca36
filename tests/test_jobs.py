import os
import time
import warnings
from functools import partial

import pytest

from remnant.core.jobs import Lost, local_workers


@pytest.mark.slow
def test_a_worker_that_grows_is_replaced_without_talk_of_a_leak():
    def load(size):
        os.weights = b"w" * size
        # Loky looks at a worker's memory at most once a second.
        time.sleep(1.1)
        return os.getpid()

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with local_workers([None], threads=1) as workers:
            ended = dict(workers.map_jobs([partial(load, size) for size in (0, 400_000_000, 0)]))
    assert ended[0] == ended[1] != ended[2]
    assert [str(each.message) for each in said] == []


def test_a_process_that_dies_takes_only_its_own_job_with_it():
    with local_workers([None], threads=1) as workers:
        ended = dict(workers.map_jobs([partial(os._exit, 9), partial(pow, 2, 5)]))
    assert (isinstance(ended[0], Lost), ended[1]) == (True, 32)
