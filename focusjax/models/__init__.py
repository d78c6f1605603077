"""The registry of models, by `model.name`."""

from focusjax.core.config import Config
from focusjax.models.base import Model, Sizes, Stage
from focusjax.models.cvae.baselines import CMHAM, MARM, MMI
from focusjax.models.cvae.dcvae import DCVAE
from focusjax.models.cvae.model import FocusCVAE
from focusjax.models.cvae.seq2seq import S2S
from focusjax.models.frg.baselines import PGN, TAS2S, TDLM
from focusjax.models.frg.model import FRG
from focusjax.models.joint import Joint
from focusjax.tokens.vocabulary import Vocabulary

MODELS: dict[str, type[Model]] = {
    "frg": FRG,
    "focus_cvae": FocusCVAE,
    "joint": Joint,
    "pgn": PGN,
    "tdlm": TDLM,
    "tas2s": TAS2S,
    "s2s": S2S,
    "mmi": MMI,
    "marm": MARM,
    "cmham": CMHAM,
    "dcvae": DCVAE,
}


def stages_of(config: Config, vocabulary: Vocabulary) -> list[Stage]:
    return MODELS[config.model.name].stages(config.model, Sizes.of(vocabulary, config))
