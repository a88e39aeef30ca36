import os
import time
import warnings


def test_a_worker_that_grows_is_replaced_without_talk_of_a_leak():
    def load(size):
        os.weights = b"w" * size
        # Loky looks at a worker's memory at most once a second.
        time.sleep(1.1)
        return os.getpid()

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        with process_pool(1, {}) as pool:
            first, grown, last = pool.map(load, [0, 400_000_000, 0])
    assert first == grown != last
    assert [str(each.message) for each in said] == []
