"""The settings of `frg_lm`. configs/frg_lm.yaml explains them."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from focusjax.core.config import ModelConfig, PathText
from focusjax.models.lm.codec import BackboneCodec


def _found_from_anywhere(name: str) -> str:
    return str(Path(name).resolve()) if Path(name).is_dir() else name


class LMConfig(ModelConfig):
    marks_turns = learns_focuses = True
    inherited = "tune", "adapted_layers"
    codec = BackboneCodec

    name: str = "frg_lm"
    backbone: Annotated[PathText, Field(min_length=1), AfterValidator(_found_from_anywhere)] = (
        "HuggingFaceTB/SmolLM2-135M"
    )
    precision: Literal["auto", "float32", "tf32", "bfloat16", "int8"] = "auto"  # type: ignore[assignment]
    tune: Literal["adapters", "all"] = "adapters"
    adapted_layers: PositiveInt = 10
    adapter_rank: PositiveInt = 16
    focal_rank: PositiveInt = 8
    pinned_turns: NonNegativeInt = 1
    ranker: bool = True
    rank_weight: NonNegativeFloat = 2.0
