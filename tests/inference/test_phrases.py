import numpy as np
import pytest

from focusjax.inference.confidence import ConfidenceModel
from focusjax.inference.fitted import Fitted
from focusjax.inference.phrases import Phrases
from focusjax.tokens.vocabulary import END, UNK

SIZE = 20
UNIFORM = np.full(SIZE + 2, 1 / (SIZE + 2))


def test_the_counts_back_off_to_the_network_and_survive_their_file(tmp_path):
    counted = Phrases.count([[[10, 11, END]]] * 5 + [[[10, 12, END]]], SIZE)
    (tmp_path / "fitted.npz").write_bytes(
        Fitted(ConfidenceModel(step=1), phrases=counted).to_bytes()
    )
    mixed = Fitted.read(tmp_path / "fitted.npz").phrases.mixed([10], UNIFORM)
    share = (5 - 0.75) / (6 + 2)  # Both contexts have it: the token alone, and with the start.
    expected = share + (1 - share) * (share + (1 - share) * UNIFORM[11])
    assert mixed[11] == pytest.approx(0.6 * expected + 0.4 * UNIFORM[11])
    assert mixed.sum() == pytest.approx(1) and mixed[12] == mixed[13]
    np.testing.assert_array_equal(counted.mixed([15], UNIFORM), UNIFORM)


def test_the_longest_phrase_that_the_conversation_has_had_goes_on_as_it_did_there():
    mix = Phrases.count([], SIZE).mixer([(10, 11, 12), (9, 11, 13), (10, 11, SIZE + 1), (14,)])
    after_two, after_one = mix((8, 10, 11), UNIFORM), mix((11,), UNIFORM)
    assert after_two[12] == pytest.approx(0.9 * UNIFORM[0] + 0.2 / 2)
    assert after_two[SIZE + 1] == after_two[13], "a value is never recalled"
    assert after_one[13] == pytest.approx((1 - 0.05 * 2 / 3) * UNIFORM[0] + 0.05 / 3)
    assert after_two.sum() == pytest.approx(1)
    for unmatched in ((), (12,), (14,)):  # A phrase does not run on into the next turn.
        np.testing.assert_array_equal(mix(unmatched, UNIFORM), UNIFORM)


def test_nothing_is_kept_of_a_few_conversations_or_of_a_copied_value():
    secret, copied = [14, 15, 16, END], [10, SIZE + 1, END]
    counted = Phrases.count([[secret] * 9, [secret], *[[copied]] * 9], SIZE)
    assert set(counted.tokens.tolist()) == {10, UNK, END}
    np.testing.assert_allclose(counted.mixed([10], UNIFORM), UNIFORM, 1e-6)
    assert counted.mixed([10, SIZE], UNIFORM)[END] > 0.3
