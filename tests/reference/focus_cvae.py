import numpy as np

from tests.reference.basics import (
    END,
    START,
    UNK,
    additive_attention,
    bidirectional,
    gru_step,
    linear,
    map_weights,
    sigmoid,
    softmax,
    word_distribution,
)


def forward(weights, post, reply, noise, first_word, config, from_prior=False):
    """The terms of Eq. 9 for one pair, with z = mean + deviation * noise."""
    w = map_weights(lambda x: x, weights)
    table, tied = w["embed"]["table"], config.output_layer == "tied"
    inputs = table * (np.sqrt(table.shape[1]) if tied else 1)
    post, reply = ([t if t < len(table) else UNK for t in tokens] for tokens in (post, reply))
    words = [token for token in reply if token != END]

    def encode(tokens):
        states = inputs[tokens]
        for n in range(config.encoder_layers):
            states = linear(w[f"merge_{n}"], bidirectional(gru_step, w[f"encoder_{n}"], states)[0])
        return states + inputs[tokens]

    def gaussian(name, *means):
        mean, log_variance = np.split(linear(w[name]["linear"], *means), 2)
        return mean, np.exp(np.clip(log_variance, -10, 10) / 2)

    h = encode(post)
    mq, sq = gaussian("recognition", h.mean(0), encode(words).mean(0))  # Eq. 1
    mp, sp = gaussian("prior", h.mean(0))
    kl = np.log(sp / sq) + (sq**2 + (mq - mp) ** 2) / (2 * sp**2) - 0.5  # Eq. 2
    z = mp + sp * noise if from_prior else mq + sq * noise
    if config.focus_scoring == "dot":
        focus = softmax(linear(w["focus_keys"], h) @ z / np.sqrt(len(z)))
    else:
        focus = additive_attention(w["focus_scores"], h, z)  # Eq. 3
    guide = linear(w["focus_input"], focus @ h) if config.focus_to_decoder else 0
    focused = np.column_stack([h, focus])

    s = h.mean(0) + guide + (linear(w["latent_state"], z) if config.latent_to_decoder else 0)
    hidden, covered = [s] * config.decoder_layers, np.zeros(len(post))
    distributions, attentions, sequence, nll = [], [], 0, 0
    for previous, token in zip([START, *reply], reply, strict=False):
        s_before, s = s, inputs[previous] + guide
        for n in range(config.decoder_layers):
            (hidden[n],) = gru_step(w[f"decoder_{n}"], s, (hidden[n],))
            s = s + hidden[n]
        if config.variant == "foc":
            extras = None
        elif config.coverage == "pooled":
            extras = [linear(w["attention"]["history"], covered @ focused)] * len(post)  # Eq. 6
        else:
            extras = [linear(w["attention"]["history"], [d]) for d in covered]
        query = s_before if config.coverage == "pooled" else s
        alpha = additive_attention(w["attention"]["scores"], focused, query, extras)  # Eq. 4-5
        covered = covered + alpha
        logits = linear(w["output"], s, alpha @ h)  # Eq. 7
        if tied:
            logits = table @ (logits + alpha @ h) + w["embed"]["bias"]
        p = word_distribution(logits, first_word)
        smoothing = config.label_smoothing
        sequence -= (1 - smoothing) * np.log(p[token]) + smoothing * np.log(p[p > 0]).mean()
        nll -= np.log(p[token])
        distributions.append(p)
        attentions.append(alpha)

    told = focus @ h if config.focus_to_decoder else z
    logits = linear(
        w["bag_of_words"]["output"], np.tanh(linear(w["bag_of_words"]["hidden"], h.mean(0), told))
    )
    if config.bag_of_words == "softmax":
        bag = -np.log(softmax(logits)[words]).sum()
    else:
        size, n = len(logits), len(set(words))
        bag = -sum(
            (size - n) / size * np.log(p) if word in words else n / size * np.log(1 - p)
            for word, p in enumerate(sigmoid(logits))
        )
    distance = np.linalg.norm(covered / len(reply) - focus)  # Eq. 8
    return {
        "distributions": distributions,
        "attention": attentions,
        "sequence": sequence,
        "bound": nll + kl.sum(),
        "focus": distance**2 if config.squared_focus_loss else distance,
        "kl_by_unit": kl,
        "kl_penalty": np.maximum(kl, config.free_bits).sum(),
        "bag_of_words": bag,
    }
