"""Opens a model by its name on the Hugging Face Hub, or by its folder."""

from typing import Any

from focusjax.apps.torch_baselines import MODULES
from focusjax.core.errors import InputError, require_extra

require_extra("pretrained", *MODULES)

import transformers  # noqa: E402

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def load(kind: str, source: str, **options: Any) -> Any:
    """Loads with the Auto class named `kind`. No code from the model's folder is run."""
    try:
        return getattr(transformers, kind).from_pretrained(
            source, trust_remote_code=False, **options
        )
    except (OSError, ValueError) as error:
        cause = " ".join(str(error).split())[:300]
        raise InputError(f"cannot load the model {source}: {cause}") from None
