import numpy as np

from tests.reference.basics import (
    BLOCK,
    FIRST_SPEAKER,
    START,
    UNK,
    additive_attention,
    bidirectional,
    linear,
    lstm_step,
    map_weights,
    sigmoid,
    softmax,
    word_distribution,
)


def self_attention(w, states, m=None, literal=False):
    """Eq. 2 with the mask m, or Eq. 3 without."""
    q, k, v = (linear(w[name], states) for name in ("query", "key", "value"))
    scores = q @ k.T / np.sqrt(k.shape[1])
    if m is not None:
        scores = scores * m if literal else np.where(m, scores, -np.inf)
    return np.array([softmax(row) for row in scores]) @ v


def encode(w, source, embedded, first_word, literal):
    tokens, _ = bidirectional(lstm_step, w["utterance_lstm"], embedded)
    speaker_at = [i for i, token in enumerate(source) if FIRST_SPEAKER <= token < first_word]
    block_at = [i for i, token in enumerate(source) if token == BLOCK]
    parts = [tokens]
    if "speaker_attention" in w:
        m = np.array([[source[i] == source[j] for j in speaker_at] for i in speaker_at])  # Eq. 1
        speakers = self_attention(w["speaker_attention"], tokens[speaker_at], m, literal)
        owners = [i - 1 if token == BLOCK else i for i, token in enumerate(source)]
        parts.append(speakers[np.searchsorted(speaker_at, owners)])
    if "block_attention" in w:
        blocks = self_attention(w["block_attention"], tokens[block_at])
        parts.append(blocks[np.searchsorted(block_at, range(len(source)))])
    return bidirectional(lstm_step, w["conversation_lstm"], np.hstack(parts))  # Eq. 4


def forward(weights, source, target, focus, first_word, literal=False):
    """Eq. 8's distribution and Eq. 5's attention at each step, Eq. 10 and Eq. 11."""
    w = map_weights(lambda x: x, weights)
    table = w["embed"]["table"]
    size, tied = len(table), "outputs" not in w

    def embed(token):
        return table[token if token < size else UNK] * (np.sqrt(table.shape[1]) if tied else 1)

    h, last = encode(w["encoder"], source, [embed(t) for t in source], first_word, literal)
    d = map_weights(lambda x: x[focus], w["decoders"])
    if tied:
        output = {"kernel": table.T, "bias": w["embed"]["bias"]}
    else:
        output = map_weights(lambda x: x[focus % len(x)], w["outputs"])
    state = [np.maximum(linear(d[f"reduce_{n}"], last[n]), 0) for n in (0, 1)]
    words = [i for i, token in enumerate(source) if token >= first_word]

    distributions, attentions = [], []
    for previous in [START, *target[:-1]]:
        x = embed(previous)
        state = lstm_step(d["lstm"], x, state)
        s = state[0]
        a = additive_attention(d["attention"], h, s)  # Eq. 5
        context = a @ h
        logits = linear(output, linear(d["features"], s, context))  # Eq. 6
        generate = sigmoid(linear(d["gate"], context, s, x))[0]  # Eq. 7
        p = np.zeros(size + len(source))
        p[:size] = generate * word_distribution(logits, first_word)
        for i in words:  # Eq. 8
            p[source[i]] += (1 - generate) * a[i] / a[words].sum()
        distributions.append(p)
        attentions.append(a)

    losses = [-np.log(p[token]) for p, token in zip(distributions, target, strict=True)]  # Eq. 9
    result = {
        "distributions": distributions,
        "attention": attentions,
        "generation": np.mean(losses),
    }
    if "ranker" in w:
        result["ranking"] = softmax(linear(w["ranker"], h.mean(0)))
        result["rank"] = -np.log(result["ranking"][focus])
    return result
