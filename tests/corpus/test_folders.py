"""Which files of a folder are read, and into which split."""

import pytest

from focusjax import InputError
from focusjax.core.config import Reading
from focusjax.corpus.folders import files_behind
from focusjax.corpus.splits import load_corpus
from tests.corpus.test_formats import columnar, flat


def test_a_datasets_splits_are_kept_and_a_missing_valid_is_drawn_from_train(save):
    many = [{"post": f"p{n}", "responses": ["r"]} for n in range(50)]
    files = {"d/train/0000.parquet": columnar(many), "d/test/0000.parquet": columnar(many[:2])}

    def sizes():
        splits = load_corpus(save(files), 0, Reading()).splits
        return [len(splits[name]) for name in ("train", "valid", "test")]

    train, valid, test = sizes()
    assert (train + valid, test) == (50, 2) and 0 < valid < 12
    files["d/validation/0000.parquet"] = columnar(many[:3])
    assert sizes() == [50, 3, 2] and len(files_behind(save(files))) == 3


def test_only_a_folder_puts_a_transcript_in_a_split(save, capsys):
    talk = "A: Hi.\nB: Yes."
    files = {"train/blood test.txt": talk, "train/b.txt": talk, "dev/c.txt": talk, "d.docx": "x"}
    splits = load_corpus(save(files), 0, Reading()).splits
    ids = {name: [own.id for own in records] for name, records in splits.items()}
    assert ids == {"train": ["train/b", "train/blood test"], "valid": ["dev/c"]}
    assert "skipped 1 other file: d.docx" in capsys.readouterr().err


REFUSED = {
    "two datasets": (
        {f"{name}/train.parquet": columnar(flat()) for name in ("en", "zh")},
        "more than one dataset",
    ),
    "lost shard": ({"d/train-00000-of-00002.parquet": columnar(flat())}, "but only 1 are there"),
}


@pytest.mark.parametrize(("files", "message"), REFUSED.values(), ids=REFUSED)
def test_the_true_cause_is_named(read, files, message):
    with pytest.raises(InputError, match=message):
        read(files)
