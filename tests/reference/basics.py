import numpy as np

UNK, START, END, BLOCK, FIRST_SPEAKER = 1, 2, 3, 4, 5


def map_weights(function, weights):
    if isinstance(weights, dict):
        return {name: map_weights(function, value) for name, value in weights.items()}
    return function(np.asarray(weights, np.float64))


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def softmax(x):
    exponentials = np.exp(x - np.max(x))
    return exponentials / exponentials.sum()


def linear(w, *parts):
    return np.concatenate(parts, axis=-1) @ w["kernel"] + w.get("bias", 0)


def word_distribution(logits, first_word):
    words = [UNK, END, *range(first_word, len(logits))]
    distribution = np.zeros(len(logits))
    distribution[words] = softmax(logits[words])
    return distribution


def lstm_step(w, x, state):
    h, c = state
    i, f, g, o = np.split(linear(w["input"], x) + linear(w, h), 4)
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return sigmoid(o) * np.tanh(c), c


def gru_step(w, x, state):
    (h,) = state
    (xr, xz, xn), (hr, hz, hn) = np.split(linear(w["input"], x), 3), np.split(linear(w, h), 3)
    r, z = sigmoid(xr + hr), sigmoid(xz + hz)
    return (z * h + (1 - z) * np.tanh(xn + r * hn),)


def bidirectional(step, w, inputs):
    def run(w, inputs):
        state = [np.zeros(len(w["kernel"]))] * (2 if step is lstm_step else 1)
        outputs = []
        for x in inputs:
            state = step(w, x, state)
            outputs.append(state[0])
        return outputs, state

    forward, last = run(w["forward"], inputs)
    backward, first = run(w["backward"], inputs[::-1])
    return np.hstack([forward, backward[::-1]]), np.hstack([last, first])


def additive_attention(w, states, query, extras=None):
    extras = [0] * len(states) if extras is None else extras
    scores = [
        w["vector"][:, 0] @ np.tanh(linear(w["key"], h) + linear(w["query"], query) + extra)
        for h, extra in zip(states, extras, strict=True)
    ]
    return softmax(np.array(scores))
