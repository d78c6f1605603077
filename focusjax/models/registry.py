"""The models by `model.name`: our own, registered ones, and any `package.module:Class`."""

import pkgutil
import sys
from collections.abc import Callable
from functools import partial
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from focusjax.core.config import Config, is_class_path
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
    if is_class_path(name):
        return _imported(name, name, partial(_resolve, name))
    registered = entry_points(group=ENTRY_POINTS)
    if name not in registered.names:
        raise InputError(
            f"model.name must be one of {', '.join([*MODELS, *sorted(registered.names)])}, "
            f"not {name}; name a class of your own as package.module:Class, and if another "
            "package has that model, install it"
        )
    return _imported(name, registered[name].value, registered[name].load)


def _resolve(class_path: str) -> Any:
    """Looks in the working directory too, but last, so that no file there hides a package."""
    sys.path.append(folder := str(Path.cwd()))
    try:
        return pkgutil.resolve_name(class_path)
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(folder)]


def _imported(name: str, class_path: str, load: Callable[[], Any]) -> type[Model]:
    try:
        found = load()
    except Exception as error:
        raise InputError(f"cannot import the model {name} from {class_path}: {error!r}") from error
    if not (
        isinstance(found, type) and issubclass(found, Model) and hasattr(found, "config_class")
    ):
        raise InputError(f"{class_path} must extend focusjax.models.Model, with a config_class")
    return found


def package_of(name: str) -> str | None:
    """Returns the package or the module that has a model, unless it is one of ours."""
    if is_class_path(name):
        return name.partition(":")[0]
    found = None if name in MODELS else entry_points(group=ENTRY_POINTS)[name].dist
    return f"{found.name} {found.version}" if found else None


def stages_of(config: Config, vocabulary: Vocabulary) -> list[Stage]:
    return model_class(config.model.name).stages(config.model, Sizes.of(vocabulary, config))
