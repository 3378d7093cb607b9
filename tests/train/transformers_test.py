"""Compares the model with transformers' GPT-2. Usage: transformers_test.py seeded TRAINER LOGITS"""

import json
from pathlib import Path

from harness import main, require_packages, succeed

# The reference is fp32. Ours rounds the operands and results of each product to bf16.
LOSS_TOLERANCE = 0.01
LOGITS_TOLERANCE = 0.015  # Root mean square of the errors, over that of the logits.
POSITION_TOLERANCE = 0.03  # The same, for the worst position.

CONTEXT = 1024
VOCABULARY = 50257


def make_model():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config()).eval().requires_grad_(False)
    # A new model's biases are 0 and its gains 1, which would hide any that were lost or swapped.
    for name, values in model.named_parameters():
        if values.ndim == 1:
            values.add_(torch.randn_like(values), alpha=0.05 if "c_proj" in name else 0.2)
    # Wide logits take the loss far from that of a model which knows nothing.
    model.transformer.ln_f.weight.mul_(4)
    return model


def seeded(trainer, logits_tool):
    succeed(trainer, "--steps=1", "--val-batches=1")  # Skips early if there is no GPU.
    require_packages("numpy", "torch", "transformers", gpu_test=True)
    import numpy as np
    import torch

    torch.set_num_threads(min(torch.get_num_threads(), 8))
    model = make_model()
    model.save_pretrained("model")
    # The last tenth is held out, and here it is exactly one sequence with its targets.
    tokens = np.random.default_rng(0).integers(VOCABULARY, size=10 * (CONTEXT + 1))
    tokens.astype("<u2").tofile("tokens.bin")
    sequence = torch.from_numpy(tokens[-CONTEXT - 1 :])
    wanted = model(sequence[None, :-1]).logits[0]
    wanted_loss = torch.nn.functional.cross_entropy(wanted, sequence[1:]).item()

    # At a rate of 0, the one step leaves the weights as they were loaded.
    flags = ["--init-from=model", "--data=tokens.bin", "--batch=1", "--steps=1"]
    print(succeed(trainer, *flags, "--learning-rate=0", "--summary=run.json"))
    loss = json.loads(Path("run.json").read_text())["val_loss"]
    print(f"loss {loss:.5f}, transformers {wanted_loss:.5f}, tolerance {LOSS_TOLERANCE}")

    succeed(logits_tool, "model", "tokens.bin", "logits")
    logits = torch.from_numpy(np.fromfile("logits", "<f4")).reshape(CONTEXT, -1)
    errors = logits[:, :VOCABULARY] - wanted
    error_squares, squares = errors.square().mean(1), wanted.square().mean(1)
    overall = (error_squares.sum() / squares.sum()).sqrt().item()
    by_position = (error_squares / squares).sqrt()
    print(f"logits: relative error {overall:.5f}, tolerance {LOGITS_TOLERANCE}")
    print(f"worst position {by_position.argmax()}: {by_position.max():.5f}")
    print(f"first positions {by_position[:4].tolist()}, largest error {errors.abs().max():.4f}")
    assert abs(loss - wanted_loss) < LOSS_TOLERANCE
    assert overall < LOGITS_TOLERANCE
    assert by_position.max() < POSITION_TOLERANCE


if __name__ == "__main__":
    main(seeded)
