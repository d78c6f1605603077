"""Typed, frozen settings. Each model adds its own section, in its own file."""

from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SerializeAsAny,
    model_validator,
)

from focusjax.core.files import refuse_buckets

Rate = Annotated[float, Field(ge=0, lt=1)]
Share = Annotated[float, Field(gt=0, le=1)]


def _path_as_text(path: Any) -> Any:
    refuse_buckets(path)
    return str(path) if isinstance(path, Path) else path


PathText = Annotated[str, BeforeValidator(_path_as_text)]


class Section(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def is_class_path(name: object) -> bool:
    """Tells whether a `model.name` is of the form `package.module:Class`."""
    return isinstance(name, str) and ":" in name


class ModelConfig(Section):
    """The `model.*` keys. A model's own section adds to these, and gives each a default."""

    name: str
    precision: Literal["auto", "float32", "tf32", "bfloat16"] = "float32"

    marks_turns: ClassVar[bool] = False  # The input holds speaker and block tokens.
    learns_focuses: ClassVar[bool] = False  # Batches hold the replies' focus labels.
    inherited: ClassVar[tuple[str, ...]] = ()  # A warm start cannot change these keys.
    codec: ClassVar[Any] = None  # A subclass of `Codec` here replaces the default, `PieceCodec`.

    @property
    def copies_values(self) -> bool:
        """Whether the model has a pointer, for which each value of the input is one token."""
        return False


class Columns(Section):
    """What a table calls each column."""

    conversation: str = "conversation"
    speaker: str = "speaker"
    text: str = "text"
    focus: str | None = "focus"
    turn: str | None = "turn"
    history_only: str | None = "history_only"
    post: str = "post"
    response: str = "response"


def _known_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except LookupError:
        raise ValueError("not a text encoding; try utf-8, gb18030, cp1252 or utf-16") from None
    return name


def _names_a_column(rule: str) -> str:
    if not all(
        part.partition("=")[1] and part.partition("=")[0].strip() for part in rule.split(";")
    ):
        raise ValueError("write COLUMN=VALUE, with | between values and ; between columns")
    return rule


class Reading(Section):
    """How files become histories and replies, for our models and pretrained ones alike."""

    encoding: Annotated[str, AfterValidator(_known_encoding)] = "utf-8"
    columns: Columns = Columns()
    leave_out: Annotated[str, AfterValidator(_names_a_column)] | None = None
    split: Literal["stable", "shuffled"] = "stable"
    lead: str | None = None
    max_turns: PositiveInt = 20
    # The least is room for a word, its speaker and the block token.
    max_source_length: Annotated[int, Field(ge=3)] = 200
    max_target_length: PositiveInt = 50


class ReadingConfig(Section):
    """The settings of a command that only reads a corpus."""

    seed: NonNegativeInt = 0  # It decides how a single file is split.
    data: Reading = Reading()


class DataConfig(Reading):
    max_labels: NonNegativeInt | None = None
    labels: PathText | None = None
    discover: Annotated[int, Field(ge=2, le=100)] | None = None
    label_rest: bool = False
    tokenizer: Literal["sentencepiece", "words"] = "sentencepiece"
    vocab_size: PositiveInt = 8000
    blanks: bool = True
    choices_share: Rate = 0.0

    @property
    def has_labeller(self) -> bool:
        return bool(self.discover or self.label_rest)


class OptimizerConfig(Section):
    name: Literal["adam", "adagrad"] = "adam"
    learning_rate: PositiveFloat = 0.001
    schedule: Literal["constant", "inverse_sqrt", "cosine"] = "constant"
    warmup_steps: NonNegativeInt = 0
    decay_steps: PositiveInt = 10_000
    clip_norm: PositiveFloat | None = 2.0
    weight_decay: NonNegativeFloat = 0.0
    beta1: Rate = 0.9
    beta2: Rate = 0.999
    epsilon: PositiveFloat = 1e-8
    initial_accumulator: PositiveFloat = 0.1
    averaging: Rate = 0.0


class TrainConfig(Section):
    batch_size: PositiveInt = 32
    micro_batch_size: PositiveInt | Literal["auto"] | None = None
    buckets: PositiveInt = 8
    validation_size: PositiveInt | None = None
    start_from: PathText | None = None
    word_vectors: PathText | None = None
    max_steps: PositiveInt = 100_000
    stop_after: PositiveInt | None = None
    patience: PositiveInt | None = 5
    validate_every: PositiveInt | None = None
    checkpoint_every: PositiveInt = 1000
    log_every: PositiveInt = 50

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if self.start_from and self.word_vectors:
            raise ValueError("give either train.start_from or train.word_vectors")
        return self


class DecodeConfig(Section):
    method: Literal["beam", "greedy", "sample", "drafts"] = "beam"
    batch_size: PositiveInt = 32
    beam_size: Annotated[int, Field(ge=1, le=1000)] = 4
    min_length: Annotated[int, Field(ge=0, le=10_000)] | None = None
    max_length: Annotated[int, Field(ge=1, le=10_000)] | None = None
    length_penalty: Annotated[float, Field(ge=0, le=5)] = 1.0
    end_above: Share = 1.0
    end_after: Annotated[int, Field(ge=0, le=10_000)] = 0
    block_ngrams: Annotated[int, Field(ge=0, le=100)] = 0
    ban_unknown: bool = True
    temperature: PositiveFloat = 1.0
    top_k: PositiveInt | None = None
    top_p: Share = 1.0
    calibrate: bool = False
    mbr_samples: Annotated[int, Field(ge=0, le=256)] = 0
    raw: bool = False
    replies: PathText | None = None
    min_confidence: Annotated[float, Field(ge=0, le=1)] | None = None
    complete_above: Annotated[float, Field(ge=0.1, le=1)] | None = None
    steering: Annotated[float, Field(ge=0, le=100)] = 5.0

    @model_validator(mode="after")
    def _limits_are_in_order(self) -> Self:
        if self.min_length and self.max_length and self.min_length > self.max_length:
            raise ValueError("decode.min_length must not exceed decode.max_length")
        return self


class Config(Section):
    model: SerializeAsAny[ModelConfig]
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    data: DataConfig = DataConfig()
    optimizer: OptimizerConfig = OptimizerConfig()
    train: TrainConfig = TrainConfig()
    decode: DecodeConfig = DecodeConfig()

    @model_validator(mode="after")
    def _can_use_focuses(self) -> Self:
        if (self.data.has_labeller or self.data.labels) and not self.model.learns_focuses:
            keys = "data.discover, data.labels and data.label_rest"
            raise ValueError(f"{self.model.name} has no focuses; drop {keys}")
        return self

    @property
    def model_name(self) -> dict[str, str]:
        """The setting with which a run of this model is opened."""
        return {"model.name": self.model.name}

    def with_data(self, **changes: Any) -> Self:
        return self.model_copy(update={"data": self.data.model_copy(update=changes)})
