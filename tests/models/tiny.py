"""The smallest model of each name. One GRU layer on each side halves the time to compile."""

from focusjax.models.registry import MODELS
from tests.helpers import tiny_baseline, tiny_cvae, tiny_frg, tiny_joint

_MAKERS = {"frg": tiny_frg, "focus_cvae": tiny_cvae, "joint": tiny_joint}


def tiny(name, **settings):
    if "encoder_layers" in MODELS[name].config_class.model_fields:
        settings = {"encoder_layers": 1, "decoder_layers": 1} | settings
    return _MAKERS[name](**settings) if name in _MAKERS else tiny_baseline(name, **settings)
