"""The registry of models, by `model.name`."""

from focusjax.core.config import Config
from focusjax.models.base import Model, Sizes, Stage
from focusjax.models.cvae.baselines import MMI
from focusjax.models.cvae.cmham import CMHAM
from focusjax.models.cvae.dcvae import DCVAE
from focusjax.models.cvae.marm import MARM
from focusjax.models.cvae.model import FocusCVAE
from focusjax.models.cvae.s2s import S2S
from focusjax.models.frg.baselines import PGN
from focusjax.models.frg.model import FRG
from focusjax.models.frg.tas2s import TAS2S
from focusjax.models.frg.tdlm import TDLM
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
