import pytest

from focusjax.training.programs import Programs

_PROGRAMS = {}


def _shared_programs(config, stage, backbone):
    if backbone or config.train.micro_batch_size:  # Sizing micro-batches changes the programs.
        return Programs(config, stage, backbone=backbone)
    return _PROGRAMS.setdefault((config.optimizer, stage), Programs(config, stage))


@pytest.fixture(autouse=True)
def trace_each_stage_once(monkeypatch):
    """Runs with equal settings share their jitted steps, whose tracing is most of a tiny run."""
    monkeypatch.setattr("focusjax.training.loop.Programs", _shared_programs)
