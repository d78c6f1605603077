"""Whether a fact that was given 15 turns back, and never again, changes a counsellor's replies.

Usage: python -m benchmarks.far_fact RUN
"""

import sys
from pathlib import Path

import numpy as np

import focusjax

# Each fact, with a reply that suits it and none of the others.
_FACTS = {
    "I lost my job last week.": "Have you started looking for another job?",
    "My dog died last week.": "Would you ever get another dog?",
    "My girlfriend left me last week.": "Have you spoken to your girlfriend since?",
    "I failed my exams last week.": "Could you take the exams again?",
    "My landlord is evicting me.": "Have you looked for another place to live?",
    "My mother is in hospital.": "Are you able to visit your mother?",
}
_SINCE = [
    "I am sorry to hear that. How have you been feeling?",
    "Pretty low, to be honest.",
    "That is understandable. Are you sleeping?",
    "Not much. I lie awake.",
    "That must be tiring. Are you eating well?",
    "More or less.",
    "Do you have anyone to talk to?",
    "Not really. I keep it to myself.",
    "It took courage to come here, then.",
    "Thank you, that is kind.",
    "Does anything take your mind off it?",
    "Walking helps a little.",
    "That is a good habit.",
    "I suppose so. But about what I told you at the start, what should I do?",
]


def main(run: Path) -> None:
    model, speakers = focusjax.load(run), ("seeker", "supporter")
    scores, suggested = [], set()
    for fact in _FACTS:
        turns = [{"speaker": speakers[n % 2], "text": t} for n, t in enumerate([fact, *_SINCE])]
        scores.append(model.score(turns, list(_FACTS.values())))
        suggested.add(texts := tuple(candidate.text for candidate in model.suggest(turns)))
        print(fact, *texts, sep="\n  ")
    table = np.array(scores)
    gains = table.diagonal() - (table.sum(0) - table.diagonal()) / (len(table) - 1)
    print(f"{len(suggested)} different sets of suggestions for {len(table)} facts")
    print(f"nats that each reply gains from its own fact: {gains.round(1)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
