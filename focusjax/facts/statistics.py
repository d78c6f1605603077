"""This module learns a training corpus's ordinary words, its names and its standing facts.

All that is kept was said in several conversations, so the file gives nobody away.
"""

import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import chain, groupby
from pathlib import Path
from typing import NamedTuple, TypeVar

import regex
from pydantic import TypeAdapter

from focusjax.core.streams import sample
from focusjax.corpus.examples import Example
from focusjax.facts.checker import FactChecker, Known, with_contexts
from focusjax.facts.chinese import SURNAME, chinese_words
from focusjax.facts.english import is_english, is_only_a_name, may_be_a_name
from focusjax.facts.names import CASED_WORD, Usage, begins_a_sentence
from focusjax.facts.patterns import Kind, Value, phrase_key

Item = TypeVar("Item")

SEVERAL = 3  # This many conversations must share what is kept.
_NEARLY_ALWAYS = 0.9
_MAX_P_VALUE = 0.05
_PHONE_DIGITS = 7
_MOSTLY_CAPITALS = 0.5
_MOST_CONVERSATIONS = 10_000
# What these words introduce is about one person, even one who often comes back.
_PERSONAL = regex.compile(
    r"\b(?:pin|password|passcode|birth|born|ending|deliver|live|mr|mrs|ms|dear|hello|hi"
    r"|your (?:\w+ )?(?:name|address|number|phone|email|code|balance))\b"
    r"|密 码|尾 号|身 份 证|住 在|出 生|先 生|女 士"
)


class _Utterance(NamedTuple):
    text: str
    is_reply: bool
    is_new: bool  # A recorded choice repeats the turns that the earlier choices had.


Conversation = Sequence[_Utterance]


def _conversation(examples: Sequence[Example]) -> Conversation:
    turns = examples[0].conversation
    replies = {example.position for example in examples}
    old = max((index for index, turn in enumerate(turns) if turn.history_only), default=-1)
    utterances = [
        _Utterance(turn.text, index in replies, index > old or index in replies)
        for index, turn in enumerate(turns)
    ]
    responses = examples[0].replies if len(turns) in replies else ()
    return utterances + [_Utterance(text, True, True) for text in responses]


def learn_checker(examples: Iterable[Example]) -> FactChecker:
    grouped = groupby(examples, lambda example: example.conversation_id)
    conversations = (_conversation(list(same)) for _, same in grouped)
    sampled = sample(conversations, _MOST_CONVERSATIONS, seed=0)
    usage = _usage([[utterance for utterance in turns if utterance.is_new] for turns in sampled])
    return _with_standing_facts(usage, sampled)


def merged(old: FactChecker, examples: Iterable[Example]) -> FactChecker:
    """Updates a checker for a run that starts from another. A fact stands until it is replaced."""
    new = learn_checker(examples)
    usage = Usage(
        (old.usage.ordinary - new.usage.names) | new.usage.ordinary,
        (old.usage.names - new.usage.ordinary) | new.usage.names,
        old.usage.is_english if old.usage.ordinary else new.usage.is_english,
    )
    kept = dict(old.standing)
    checker = FactChecker(usage)
    for reply in (reply for example in examples for reply in example.replies) if kept else ():
        for value, contexts in with_contexts(reply, checker.values(reply)):
            for context in contexts:
                if kept.get(context, value.key) != value.key:
                    del kept[context]
    return FactChecker(
        usage, kept | dict(new.standing), (old.anywhere & {*kept.values()}) | new.anywhere
    )


def _common(found: Iterable[Iterable[Item]]) -> set[Item]:
    counts = Counter(item for items in found for item in set(items))
    return {item for item, count in counts.items() if count >= SEVERAL}


def _usage(conversations: Sequence[Conversation]) -> Usage:
    """Learns which words are ordinary, and then the names that the others make up."""
    usage = _usage_of_words(conversations)
    checker = FactChecker(usage)
    named = Counter[str]()
    told_score = Counter[
        str
    ]()  # It is positive if the lead mostly repeats a name that it was told.
    found = []
    for conversation in conversations:
        history = ""
        names = set[tuple[str, str]]()
        for text, is_reply, _ in conversation:
            for value in checker.values(text):
                if value.kind == Kind.NAME:
                    names.add((value.key, "" if CASED_WORD.match(value.text) else value.text))
                    named[value.key] += 1
                    told_score[value.key] += (1 if value.text in history else -2) if is_reply else 0
            history += text
        found.append(names)
    common = _common(found)
    # Two ordinary words that are now and then given capitals are no name.
    cased = {key for key, chinese in common if key and not chinese} - usage.ordinary
    cased = {key for key in cased if may_be_a_name(key) or not is_english(key)}
    texts = (
        phrase_key(utterance.text) for conversation in conversations for utterance in conversation
    )
    used = _count_phrases(texts, cased)
    listed = frozenset(key for key in cased if named[key] > _MOSTLY_CAPITALS * used[key])
    # The tagger takes many terms for names. A person's name is one that the lead is mostly told.
    terms = {chinese for key, chinese in common if chinese and told_score[key] <= 0}
    return Usage(usage.ordinary | terms, listed, usage.is_english)


def _usage_of_words(conversations: Sequence[Conversation]) -> Usage:
    capitals = Counter[str]()
    small = Counter[str]()
    vocabularies = []
    for conversation in conversations:
        words = set[str]()
        for text, _, _ in conversation:
            for word in CASED_WORD.finditer(text):
                words.add(lower := word.group().lower())
                if word.group().islower():
                    small[lower] += 1
                elif not (text.isupper() or begins_a_sentence(text, word.start())):
                    capitals[lower] += 1
            tagged = chinese_words(text)
            words.update(word for _, word, tag in tagged if tag != "nr" or not SURNAME.match(word))
        vocabularies.append(words)
    in_english = (
        2 * sum(count for word, count in small.items() if is_english(word)) >= small.total()
    )

    def is_a_name(word: str) -> bool:
        has_capitals = capitals[word] > _MOSTLY_CAPITALS * (capitals[word] + small[word])
        return has_capitals or (in_english and word.isascii() and is_only_a_name(word))

    ordinary = frozenset(word for word in _common(vocabularies) if not is_a_name(word))
    return Usage(ordinary, frozenset(), in_english)


def _count_phrases(texts: Iterable[str], phrases: set[str]) -> Counter[str]:
    lengths = defaultdict(set)
    for phrase in phrases:
        lengths[phrase.split()[0]].add(len(phrase.split()))
    counts = Counter[str]()
    for words in map(str.split, texts):
        for index, word in enumerate(words):
            counts.update(" ".join(words[index : index + n]) for n in lengths.get(word, ()))
    return counts


class _Use(NamedTuple):
    value: Value
    contexts: list[str]
    is_untold: bool


def _uses(conversation: Conversation, checker: FactChecker) -> Iterator[_Use]:
    """Yields each value that the lead gives."""
    known = Known()
    for text, is_reply, _ in conversation:
        if is_reply and (values := checker.values(text)):
            for value, contexts in with_contexts(text, values):
                yield _Use(value, contexts, not known.holds(value))
        known.add(checker.known_from(text))


def _with_standing_facts(usage: Usage, conversations: Sequence[Conversation]) -> FactChecker:
    """Finds the values that the lead often gives untold, in words that seldom give another."""
    checker = FactChecker(usage)
    uses = [list(_uses(conversation, checker)) for conversation in conversations]
    given = defaultdict[str, Counter[str]](Counter)
    untold = Counter[tuple[str, str]]()
    shortest = dict[str, str]()
    for conversation_uses in uses:
        first_uses = dict[tuple[str, str], bool]()
        for value, contexts, is_untold in conversation_uses:
            for context in contexts if not _PERSONAL.search(contexts[-1]) else ():
                first_uses.setdefault((context, value.key), is_untold)
                shortest[context] = contexts[0]
        for (context, key), is_untold in first_uses.items():
            given[context][key] += 1
            untold[context, key] += is_untold

    standing = {}
    min_count = max(SEVERAL, math.log2(len(conversations) or 1) / 2)
    for context, counts in given.items():
        ((key, count),) = counts.most_common(1)
        is_steady = count >= _NEARLY_ALWAYS * counts.total()
        if not (is_steady and untold[context, key] >= max(min_count, count / 2)):
            continue
        # Among many wordings, a few have one value by accident. And "_ and *" is no wording at all.
        wider = given[shortest[context]]
        rivals = wider.total() - counts.total()
        p_value = rivals * ((wider[key] - count) / max(1, rivals)) ** (count - 1)
        words = context.split()
        if p_value < _MAX_P_VALUE and words.count("_") < len(words) / 3:
            standing[context] = key

    # A hotline or the firm's name means the same in any words, which a price does not.
    votes = Counter[str]()
    for value, contexts, _ in chain.from_iterable(uses):
        if value.kind in (Kind.NAME, Kind.CODE) or len(value.key) >= _PHONE_DIGITS:
            is_standing = any(standing.get(context) == value.key for context in contexts)
            votes[value.key] += 1 if is_standing else -1
    return FactChecker(usage, standing, frozenset(+votes))


def checker_bytes(checker: FactChecker) -> bytes:
    fields = asdict(checker) | {"standing": dict(sorted(checker.standing.items()))}
    return json.dumps(fields, default=sorted, ensure_ascii=False, indent=1).encode()


def read_checker(path: Path) -> FactChecker:
    return TypeAdapter(FactChecker).validate_json(path.read_bytes())
