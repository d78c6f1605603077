"""The registry of models, by `model.name`."""

from focusjax.config import Config
from focusjax.data.vocabulary import Vocabulary
from focusjax.models.base import Model, Sizes, Stage
from focusjax.models.focus_cvae import FocusCVAE
from focusjax.models.frg import FRG
from focusjax.models.joint import Joint

MODELS: dict[str, type[Model]] = {
    "frg": FRG,
    "focus_cvae": FocusCVAE,
    "joint": Joint,
}


def stages_of(config: Config, vocabulary: Vocabulary) -> list[Stage]:
    return MODELS[config.model.name].stages(config.model, Sizes.of(vocabulary, config))
