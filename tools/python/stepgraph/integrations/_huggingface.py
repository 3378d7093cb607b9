"""For the Trainer of Hugging Face's transformers."""

from typing import Any, TypeVar

import torch

from .._errors import UsageError
from .._runtime.step import Step
from ._hooks import require

T = TypeVar("T")

_KNOWN = "5.17"
_IGNORED_LABEL = -100


def _padded(inputs: Any, multiple: int, config: Any) -> Any:
    """On the right, where a mask hides it and no position moves."""
    if "input_ids" not in inputs or "attention_mask" not in inputs:
        raise UsageError("pad_to needs batches with input_ids and an attention_mask")
    shape = inputs["input_ids"].shape
    length = -(-shape[-1] // multiple) * multiple
    length = min(length, max(shape[-1], getattr(config, "max_position_embeddings", length)))
    fills = {
        "input_ids": getattr(config, "pad_token_id", None) or 0,
        "attention_mask": 0,
        "token_type_ids": 0,
        "labels": _IGNORED_LABEL,
    }
    padded = dict(inputs)
    for name, value in inputs.items():
        if not isinstance(value, torch.Tensor) or value.shape[: len(shape)] != shape:
            continue
        if (
            name not in fills
            or value.shape != shape
            or (name == "labels" and value.is_floating_point())
        ):
            raise UsageError(f"pad_to cannot pad '{name}'; pad the batches in the collator")
        padded[name] = torch.nn.functional.pad(value, (0, length - shape[-1]), value=fills[name])
    return padded


def huggingface(trainer: T, pad_to: int | None = None, **options: Any) -> T:
    """Makes `trainer.training_step` a Step, which is `trainer.stepgraph`. Returns the trainer.

    `pad_to` pads each batch to a multiple of that many tokens, so that few graphs serve all
    lengths. `options` are those of Step. Clipping, the optimizer, logging, evaluation and
    checkpoints stay the trainer's own. Raises UsageError for anything but a `transformers.Trainer`,
    for one that has a Step already, and for a version of transformers whose hooks have moved.
    """
    import transformers

    if not isinstance(trainer, transformers.Trainer):
        raise UsageError(f"expected a transformers.Trainer, not {type(trainer).__name__}")
    parameters = ["model", "inputs", "num_items_in_batch"]
    require(transformers.Trainer, "training_step", parameters, "transformers", _KNOWN)
    if hasattr(trainer, "stepgraph"):
        raise UsageError("this trainer already has a Step")
    config = getattr(trainer.model, "config", None)
    if pad_to is not None and (not isinstance(pad_to, int) or pad_to < 1):
        raise UsageError(f"pad_to must be a positive integer, not {pad_to!r}")
    if pad_to is not None and getattr(config, "is_encoder_decoder", False):
        raise UsageError("pad_to cannot pad an encoder and a decoder; pad in the collator")
    step: Any = Step(trainer.training_step, **options)

    def training_step(model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        batch = inputs if pad_to is None else _padded(inputs, pad_to, config)
        return step(model, batch, *args, **kwargs)

    vars(trainer).update(training_step=training_step, stepgraph=step)
    return trainer
