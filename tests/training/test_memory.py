import pytest
from hypothesis import given
from hypothesis import strategies as st

import focusjax
from focusjax import InputError, TrainingError
from focusjax.runs.presets import load_config
from focusjax.training import programs
from focusjax.training.programs import rows_that_fit
from tests.helpers import QUICK_CVAE, assert_close
from tests.training.runs import state_of


@given(st.integers(1, 4096), st.integers(0, 10**6), st.integers(1, 1000), st.integers(1, 5000))
def test_the_fewest_micro_batches_are_found_in_three_compilations(share, weights, each, room):
    tried = []

    def bytes_for(rows):
        tried.append(rows)
        return weights + each * rows

    rows = rows_that_fit(bytes_for, share, weights + each * room)
    assert rows <= room and len(tried) <= 3
    assert -(-share // rows) == -(-share // room)


def test_a_compiler_that_refuses_a_size_is_given_half():
    def bytes_for(rows):
        if rows > 100:
            raise RuntimeError("RESOURCE_EXHAUSTED: Ran out of memory in memory space hbm")
        return rows

    assert rows_that_fit(bytes_for, 1024, 10**9) == 64


def test_a_model_that_cannot_fit_is_explained():
    with pytest.raises(TrainingError, match=r"one example does not fit in the 2\.0 GB"):
        rows_that_fit(lambda rows: 3 * 10**9 + rows, 64, 2 * 10**9)


@pytest.mark.slow
def test_a_small_device_gets_smaller_micro_batches_and_the_same_run(
    hearings, tmp_path, monkeypatch, capsys
):
    needs = {}

    def noting(bytes_for, *arguments):
        return rows_that_fit(lambda rows: needs.setdefault(rows, bytes_for(rows)), *arguments)

    monkeypatch.setattr(programs, "rows_that_fit", noting)
    settings = QUICK_CVAE | {"model.dropout": 0, "optimizer.name": "adagrad", "train.max_steps": 2}
    settings["train.micro_batch_size"] = "auto"
    whole = focusjax.train("cvae_tiny", hearings, tmp_path / "whole", settings)
    assert "micro-batches of 16 examples" in capsys.readouterr().err
    monkeypatch.setattr(programs, "device_memory", lambda: int(2 * 0.75 * needs[16]))
    parts = focusjax.train("cvae_tiny", hearings, tmp_path / "parts", settings)
    assert "micro-batches of 8 examples" in capsys.readouterr().err
    assert_close(state_of(parts), state_of(whole), 1e-5)


def test_a_bad_size_is_named():
    with pytest.raises(InputError, match=r"train\.micro_batch_size=most: "):
        load_config("frg_tiny", {"train.micro_batch_size": "most"})
