"""Local workers that are lost, and data that is sent to them."""

import os
import pickle

import numpy as np
import pytest

from keras_qlr.jobs.sharing import shared
from keras_qlr.jobs.workers import in_order, open_executor


def square_or_die(number, marker):
    if number == 5 and not marker.exists():
        if marker.parent.exists():
            marker.touch()
        os._exit(1)
    return number**2


def test_a_lost_worker_is_replaced_and_its_jobs_are_repeated(tmp_path):
    jobs = [(number, tmp_path / "died") for number in range(100)]
    with open_executor(2) as executor:
        assert list(in_order(executor, square_or_die, jobs)) == [n**2 for n in range(100)]
    assert (tmp_path / "died").exists()


def test_a_job_that_always_kills_its_worker_ends_with_the_likely_cause(tmp_path):
    with open_executor(2) as executor, pytest.raises(ChildProcessError, match="if memory is short"):
        list(in_order(executor, square_or_die, [(5, tmp_path / "absent/died")]))


def use(rows):
    rows[0] += 1
    return os.getpid(), rows[0], len(rows)


def test_each_worker_gets_the_data_once():
    with open_executor(2) as executor, shared(executor, np.zeros(10**6)) as rows:
        assert len(pickle.dumps(rows)) < 500
        results = list(in_order(executor, use, [(rows,)] * 20))
    assert {size for *_, size in results} == {10**6}
    assert sum(uses == 1 for _, uses, _ in results) == len({worker for worker, *_ in results})
