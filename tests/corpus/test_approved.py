import pytest

from focusjax import InputError
from focusjax.corpus.approved import read_approved


def test_a_sheet_of_ones_own(tmp_path):
    (path := tmp_path / "replies.csv").write_text("Text;Triggers\nYes, do.;\n;\nCall us.;a b|c\n")
    assert read_approved(path) == [(2, "Yes, do.", None, ()), (4, "Call us.", None, ("a b", "c"))]
    path.write_text("text\nYes, of course.\n'No' will do.\n")
    assert [row.text for row in read_approved(path)] == ["Yes, of course.", "'No' will do."]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text\n", "has no reply"),
        ("reply\nYes.\n", "no column text"),
        ("text,triggers\n,help\n", "line 2"),
        (f"text\n{'a' * 1001}\n", "1,000 characters"),
    ],
    ids=lambda own: own[:12],
)
def test_a_bad_sheet_is_refused(tmp_path, content, cause):
    (path := tmp_path / "replies.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        read_approved(path)
