"""The models by `model.name`: our own, and those that other packages register."""

from importlib.metadata import entry_points

from focusjax.core.config import Config
from focusjax.core.errors import InputError
from focusjax.models.base import Model, Sizes, Stage
from focusjax.models.cvae.baselines import CMHAM, MARM, MMI
from focusjax.models.cvae.dcvae import DCVAE
from focusjax.models.cvae.model import FocusCVAE
from focusjax.models.cvae.seq2seq import S2S
from focusjax.models.cvae.word_focus import WordCVAE
from focusjax.models.frg.baselines import PGN, TAS2S, TDLM
from focusjax.models.frg.guided import GuidedFRG
from focusjax.models.frg.model import FRG
from focusjax.models.joint import Joint
from focusjax.models.lm.model import LanguageFRG
from focusjax.tokens.vocabulary import Vocabulary

MODELS: dict[str, type[Model]] = {
    "frg": FRG,
    "guided_frg": GuidedFRG,
    "frg_lm": LanguageFRG,
    "focus_cvae": FocusCVAE,
    "word_cvae": WordCVAE,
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
ENTRY_POINTS = "focusjax.models"


def model_class(name: str) -> type[Model]:
    """Returns a model's class. Another package is imported only now, and cannot replace ours."""
    if name in MODELS:
        return MODELS[name]
    registered = entry_points(group=ENTRY_POINTS)
    if name not in registered.names:
        raise InputError(
            f"model.name must be one of {', '.join([*MODELS, *sorted(registered.names)])}, "
            f"not {name}; if another package has that model, install it"
        )
    point = registered[name]
    try:
        found = point.load()
    except Exception as error:
        raise InputError(f"cannot import the model {name} from {point.value}: {error!r}") from error
    if not (
        isinstance(found, type) and issubclass(found, Model) and hasattr(found, "config_class")
    ):
        raise InputError(f"{point.value} must extend focusjax.models.Model, with a config_class")
    return found


def package_of(name: str) -> str | None:
    """Returns the package that registered a model, unless it is one of ours."""
    found = None if name in MODELS else entry_points(group=ENTRY_POINTS)[name].dist
    return f"{found.name} {found.version}" if found else None


def stages_of(config: Config, vocabulary: Vocabulary) -> list[Stage]:
    return model_class(config.model.name).stages(config.model, Sizes.of(vocabulary, config))
