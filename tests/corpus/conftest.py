import pytest

from focusjax.core.config import Reading
from focusjax.corpus.splits import load_corpus


@pytest.fixture
def save(tmp_path):
    def save(files):
        for name, content in files.items():
            (path := tmp_path / "corpus" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path if len(files) == 1 and "/" not in name else tmp_path / "corpus"

    return save


@pytest.fixture
def read(save):
    def read(files, **settings):
        records = load_corpus(save(files), 0, Reading(**settings)).whole
        return {
            record.id: [(turn.speaker, turn.text) for turn in record.spoken] for record in records
        }

    return read
