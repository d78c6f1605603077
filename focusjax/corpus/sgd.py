"""This module reads Schema-Guided Dialogue. What a service returned becomes a turn of its own."""

import json
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

from focusjax.corpus.records import Record, Turn

_SERVICES = {
    *("Banks_1", "Events_1", "Events_2", "Homes_1", "Hotels_1", "Hotels_2", "Hotels_3"),
    *("Restaurants_1", "Services_1", "Services_2", "Services_3"),
}
# A turn takes the first focus one of whose acts it has.
_FOCUSES = {
    "failed": {"NOTIFY_FAILURE"},
    "done": {"NOTIFY_SUCCESS"},
    "confirm": {"CONFIRM"},
    "offer": {"OFFER"},
    "request": {"REQUEST"},
    "inform": {"INFORM"},
    "offer_booking": {"OFFER_INTENT"},
    "closing": {"REQ_MORE", "GOODBYE"},
}
_FEWEST_RESULTS = 2

Frame = dict[str, Any]  # A frame holds the annotations of one turn for one service.


def records(file: Path) -> Iterator[Record]:
    """Yields the dialogues that use a single one of the chosen services."""
    for dialogue in json.loads(file.read_bytes()):
        if len(dialogue["services"]) == 1 and dialogue["services"][0] in _SERVICES:
            yield Record(id=dialogue["dialogue_id"], turns=tuple(_turns(dialogue["turns"])))


def _turns(entries: list[dict[str, Any]]) -> Iterator[Turn]:
    frames = [entry["frames"][0] for entry in entries]
    for number, (entry, frame) in enumerate(zip(entries, frames, strict=True)):
        if entry["speaker"] == "USER":
            yield Turn("customer", entry["utterance"])
            continue
        if "service_call" in frame:
            yield Turn("lookup", _lookup(frame, frames[number + 1 :]))
        focus = next((focus for focus, acts in _FOCUSES.items() if acts & _acts(frame)), None)
        yield Turn("agent", entry["utterance"], focus)


def _acts(frame: Frame) -> set[str]:
    return {action["act"] for action in frame["actions"]}


def _lookup(call: Frame, later: list[Frame]) -> str:
    """Returns a lookup's text, with as many results as the agent offers before the next call."""
    before_next = takewhile(lambda frame: "service_call" not in frame, later)
    offers = sum("OFFER" in _acts(frame) for frame in (call, *before_next))
    results = [
        "; ".join(f"{slot.replace('_', ' ')} = {value}" for slot, value in result.items())
        for result in call["service_results"][: max(offers, _FEWEST_RESULTS)]
    ]
    return " | ".join(results) or "nothing found"


# These are the SHA-256 of the files of train/ that have such dialogues, by their numbers.
CHECKSUMS = {
    1: "5ce28a6e656bc88c1da29c983d243d5a81eb37de92698da3864d1cf02894ca24",
    2: "56a06f9762593b27f5b34225de4ce37da5e83c9c5747e56bca2899f147d88b3e",
    3: "aae3d8d141c8c36bc5268ca573044b4e82d4534947c169d951a1f229b9852029",
    4: "4f4aa821e01d7d9efd44c2e89264d37e428045e7058bf3b3c6be0eaec09eddce",
    5: "e19563efc34dead580435331d39ec3183c79230fa361b2e2d79035af242dd90b",
    8: "36614c125ce310dd162b62d624b8bcd117053cf727978458b6c36b6592f6e757",
    9: "d8cc086374bbce168a03169341687eaa9f886fe25f8b8dd5bd6832f6f441951d",
    10: "d8658cd35bd4b6d274720d14308ec721f238d70cc37ea947c38f9d83a0267c1b",
    11: "66f7eb72a46fa379d85e53ae607e5920a4fa14a4a99765d91ee67f3675fdf4d7",
    12: "483b09fc9ad3d5b7285d2e1bc44057f1286ea3e73d7ff191fcec5e1acb364412",
    14: "5cd6cc68c676a2546a3312eda0f29be170ab5f0d6c602c9548ffa2c095037c7b",
    15: "b698e8db9b0898186453ec9fcec5f80ab043cfe301447d28dc577e99bd3acfd3",
    26: "2b2e2c497c870d39c575892c7aae38b08cd4e39bd3a795be1e8550330e747800",
    28: "225af9eebcb34f90ab1c9634c5771c9e6179019fdb903884ff70a5833b77620c",
    29: "87b61fd3495d851df7fa66ce43084431a7cd19154c1de32c0d6949bf6c74bae9",
    30: "82b282eb98a4a26832b5e87d85fdfa8e19b1073a5a903123f7a28d056c4ec2b7",
    31: "45e31767734dc89d825b8f84c37fdd258250bb1e0b63d8a8e775c99dde07547e",
    32: "70a0916baba1e2fbeaef8bc8c2086cd3f31555a8eaec6d0eed80e483ed2b9a59",
    33: "74c23ae93203ed5672015ce13d01c01d80d4f3a3ccd64c8f62f52e0b7c411871",
    34: "782a499577aba5dc0f11edb6ed803cb8023bd4828a914cb4ff712966604e36cb",
    35: "d6cf92ad829d275f15a62409ab8d24187a5e120b09d8f545d16d898ed4a36fd7",
    36: "34223f6b06febfc5b86b0b20324e98b42e9ab4ca7e9c9797c6ba4e49e86e5cce",
    39: "155da94cb95bdbc95e52062459e46b98cce4c8e049b956c5f285ce7a821a08c3",
    40: "c807c28a3d1dbbe8ecaddd96ed97ac7b67918b12181e07eb89fb046ef6084891",
    41: "d24455e00ea88b20a94cfd54581b30b224c207b20a197484ef9b27022af47f05",
    42: "51d94d5d602cbf51c819c8f79a25f45174ebc3191c8ea3b2278d5b6c96742d51",
    43: "98c9cc7865bc70e67123cc4e64daad8843d5750552bae2559d7bb95aae782c0a",
}
