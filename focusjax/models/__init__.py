"""The registry of models, by `model.name`."""

from focusjax.config import Config
from focusjax.data.vocabulary import Vocabulary
from focusjax.models.base import Model, Sizes, Stage
from focusjax.models.baselines.cmham import CMHAM
from focusjax.models.baselines.dcvae import DCVAE
from focusjax.models.baselines.marm import MARM
from focusjax.models.baselines.mmi import MMI
from focusjax.models.baselines.pgn import PGN
from focusjax.models.baselines.s2s import S2S
from focusjax.models.baselines.tas2s import TAS2S
from focusjax.models.baselines.tdlm import TDLM
from focusjax.models.focus_cvae import FocusCVAE
from focusjax.models.frg import FRG
from focusjax.models.joint import Joint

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
