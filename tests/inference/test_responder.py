import pytest

from focusjax.corpus.examples import prompt
from focusjax.corpus.records import Record
from focusjax.inference import encoder_decoder as module
from focusjax.inference.responder import Request, Responder
from focusjax.runs.run import Run

LENT, PAID = (prompt(Record(post=post)) for post in ("I lent Kamo 4700 yuan.", "Kamo paid."))


@pytest.fixture
def responder(frg_run):
    return Responder(Run.open(frg_run), static_shapes=True)


def test_unlike_requests_get_together_what_each_gets_alone(responder):
    requests = [
        Request(LENT),
        Request(PAID, top=1),
        Request(LENT, top=5, dwell_on=["yuan"]),
        Request(PAID, focus="closing"),
        Request(LENT, focus="Interest", dwell_on=["Kamo"]),
    ]
    together = responder.respond(requests)
    assert list(map(len, together)) == [3, 1, 5, 3, 3]
    assert {own.focus for own in together[3]} == {"Closing"}
    assert sum(own.probability for own in together[2]) == pytest.approx(1)
    for request, found in zip(requests, together, strict=True):
        (alone,) = responder.respond([request])
        assert [(c.text, c.focus) for c in found] == [(c.text, c.focus) for c in alone]
        assert [c.score for c in found] == pytest.approx([c.score for c in alone], abs=1e-4)


def test_only_the_chosen_focuses_are_searched(frg_run, monkeypatch):
    responder = Responder(Run.open(frg_run).for_decoding({"decode.raw": True}), static_shapes=True)
    searcher, searched = module._searcher, []

    def noting(*settings):
        def search(shared, *rest):
            searched.append(responder.focuses[shared[1]])
            return searcher(*settings)(shared, *rest)

        return search

    monkeypatch.setattr(module, "_searcher", noting)
    (two,) = responder.respond([Request(LENT, top=2)])
    responder.respond([Request(LENT, focus="Closing")])
    assert searched == [two[0].focus, two[1].focus, "Closing"]
