"""Every score's key, and its label in tables."""

from focusjax.core.errors import InputError

LABELS = {
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougeL": "ROUGE-L",
    "bleu1": "BLEU-1",
    "bleuN": "BLEU-N",
    "context_gain_rougeL": "context gain, ROUGE-L",
    "best3_rouge1": "best of 3, ROUGE-1",
    "best3_rouge2": "best of 3, ROUGE-2",
    "best3_rougeL": "best of 3, ROUGE-L",
    "best3_bleu1": "best of 3, BLEU-1",
    "best3_bleuN": "best of 3, BLEU-N",
    "set_rouge1": "set ROUGE-1",
    "set_rouge2": "set ROUGE-2",
    "set_rougeL": "set ROUGE-L",
    "best3_set_rouge1": "best of 3, set ROUGE-1",
    "best3_set_rouge2": "best of 3, set ROUGE-2",
    "best3_set_rougeL": "best of 3, set ROUGE-L",
    "bert_p": "BERTScore P",
    "bert_r": "BERTScore R",
    "bert_f1": "BERTScore F1",
    "best3_bert_p": "best of 3, BERTScore P",
    "best3_bert_r": "best of 3, BERTScore R",
    "best3_bert_f1": "best of 3, BERTScore F1",
    "focus_accuracy_at_1": "focus accuracy at 1",
    "focus_accuracy_at_3": "focus accuracy at 3",
    "calibration_error": "calibration error",
    "multi_bleu1": "Multi-BLEU-1",
    "multi_bleu2": "Multi-BLEU-2",
    "context_gain_multi_bleu2": "context gain, Multi-BLEU-2",
    "intra_dist1": "Intra-Dist-1",
    "intra_dist2": "Intra-Dist-2",
    "inter_dist1": "Inter-Dist-1",
    "inter_dist2": "Inter-Dist-2",
    "duplicate_rate": "duplicate rate",
    "invented": "replies with an invented value",
    "blank_rate": "replies with a blank",
    "copy_rate": "copy rate",
    "focus_word_held": "replies that hold their word",
    "focus_gap": "gap of focus and attention",
    "focus_followed": "same top word",
    "focus_spread": "spread of the focus",
    "attention_spread": "spread of attention",
    "reference_copy_rate": "copy rate of the references",
    "reference_unknown_rate": "unknown characters in the references",
    "perplexity": "perplexity",
    "bits_per_character": "bits per character",
    "typing_saved": "typing saved",
    "offers_taken": "completions taken",
}
FOCUS_USE_KEYS = "focus_gap", "focus_spread", "attention_spread", "focus_followed"
LOWER_IS_BETTER = {"calibration_error", "duplicate_rate", "focus_gap", "perplexity"}
LOWER_IS_BETTER |= {"bits_per_character", "reference_unknown_rate", "invented", "blank_rate"}
NEITHER_IS_BETTER = {"copy_rate", "reference_copy_rate"}  # The two should be alike.
_ONLY_IN_EVAL = (
    "perplexity",
    "bits_per_character",
    "reference_copy_rate",
    "reference_unknown_rate",
    "typing_saved",
    "offers_taken",
)


def format_score(key: str, value: float) -> str:
    return f"{value:z.{2 if key == 'bits_per_character' else 1}f}"


def check_score(key: str) -> str:
    known = [name for name in LABELS if name not in _ONLY_IN_EVAL]
    if key not in known:
        raise InputError(f"unknown score {key}; choose from {', '.join(known)}")
    return key
