"""The settings of `focusjax finetune`. Its keys are named as those of `train`."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from focusjax.core.config import Reading, Section
from focusjax.core.settings import Overrides, checked, flatten


class ModelSettings(Section):
    recipe: Literal["plain", "transfertransfo"] = "plain"
    precision: Literal["float32", "bfloat16"] = "float32"


class OptimizerSettings(Section):
    learning_rate: PositiveFloat = 2e-4
    warmup_steps: NonNegativeInt = 50
    weight_decay: NonNegativeFloat = 0.01


class TrainSettings(Section):
    batch_size: PositiveInt = 16
    max_steps: PositiveInt = 3000
    validate_every: PositiveInt = 500
    patience: PositiveInt = 5


class DecodeSettings(Section):
    batch_size: PositiveInt = 16
    beam_size: Annotated[int, Field(ge=3, le=1000)] = 4  # Three replies are scored.
    block_ngrams: NonNegativeInt = 4


class Tuning(Section):
    model: ModelSettings = ModelSettings()
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: Reading = Reading()
    optimizer: OptimizerSettings = OptimizerSettings()
    train: TrainSettings = TrainSettings()
    decode: DecodeSettings = DecodeSettings()


def tuning_of(overrides: Overrides) -> Tuning:
    return checked(Tuning, flatten(overrides))
