"""Compares the model with transformers' GPT-2.

Usage: transformers_test.py CASE TRAINER TOOL, with train-files for `exports`, else train-logits.
"""

import json
import os
from pathlib import Path

from harness import main, require_packages, run, succeed

# The reference is fp32. Ours rounds the operands and results of each product to bf16.
LOSS_TOLERANCE = 0.01
LOGITS_TOLERANCE = 0.015  # Root mean square of the errors, over that of the logits.
POSITION_TOLERANCE = 0.03  # The same, for the worst position.

CONTEXT = 1024
VOCABULARY = 50257


def make_model(**settings):
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(**settings)).eval().requires_grad_(False)
    # A new model's biases are 0 and its gains 1, which would hide any that were lost or swapped.
    for name, values in model.named_parameters():
        if values.ndim == 1:
            values.add_(torch.randn_like(values), alpha=0.05 if "c_proj" in name else 0.2)
    # Wide logits take the loss far from that of a model which knows nothing.
    model.transformer.ln_f.weight.mul_(4)
    return model


def compare_logits(wanted):
    """With the file that train-logits wrote."""
    import numpy as np
    import torch

    logits = torch.from_numpy(np.fromfile("logits", "<f4")).reshape(len(wanted), -1)
    errors = logits[:, : wanted.shape[1]] - wanted
    error_squares, squares = errors.square().mean(1), wanted.square().mean(1)
    overall = (error_squares.sum() / squares.sum()).sqrt().item()
    by_position = (error_squares / squares).sqrt()
    print(f"logits: relative error {overall:.5f}, tolerance {LOGITS_TOLERANCE}")
    print(f"worst position {by_position.argmax()}: {by_position.max():.5f}")
    print(f"first positions {by_position[:4].tolist()}, largest error {errors.abs().max():.4f}")
    assert overall < LOGITS_TOLERANCE
    assert by_position.max() < POSITION_TOLERANCE


def load_export(folder):
    from transformers import GPT2LMHeadModel

    model, problems = GPT2LMHeadModel.from_pretrained(folder, output_loading_info=True)
    assert not any(problems.values()), problems
    return model.eval().requires_grad_(False)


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
    compare_logits(wanted)
    assert abs(loss - wanted_loss) < LOSS_TOLERANCE


def trained(trainer, logits_tool):
    """The trainer's side reads the checkpoint, so no fault in the export can cancel itself."""
    text = Path(__file__).read_text()[:650]  # Its last tenth is one sequence with its targets.
    Path("text.txt").write_text(text)
    flags = ["--data=text.txt", "--steps=30", "--checkpoint=run.safetensors", "--export=model"]
    print(succeed(trainer, *flags, "--summary=run.json"))
    require_packages("numpy", "torch", "transformers", gpu_test=True)
    import torch
    from transformers import AutoTokenizer

    tokens = torch.tensor(AutoTokenizer.from_pretrained("model").encode(text))
    assert len(tokens) == len(text)
    wanted = load_export("model")(tokens[None, -65:-1]).logits[0]
    wanted_loss = torch.nn.functional.cross_entropy(wanted, tokens[-64:]).item()
    loss = json.loads(Path("run.json").read_text())["val_loss"]
    print(f"loss {loss:.5f}, transformers {wanted_loss:.5f}, tolerance {LOSS_TOLERANCE}")

    tokens.numpy().astype("<u2").tofile("tokens.bin")
    succeed(logits_tool, "run.safetensors", "tokens.bin", "logits")
    compare_logits(wanted)
    assert abs(loss - wanted_loss) < LOSS_TOLERANCE


def exports(trainer, file_tool):
    require_packages("torch", "transformers")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    import torch
    from safetensors.torch import load_file
    from transformers import AutoTokenizer

    shape = {"n_layer": 2, "n_head": 3, "n_embd": 24, "n_positions": 32, "vocab_size": 200}
    model = make_model(**shape, bos_token_id=0, eos_token_id=0)
    model.save_pretrained("model")
    ids = torch.randint(200, (2, 16))
    for context in (32, 16):
        succeed(trainer, "--load=model", f"--context={context}", f"--export=to/{context}")
        assert sorted(os.listdir(f"to/{context}")) == ["config.json", "model.safetensors"]
        copy = load_export(f"to/{context}")
        assert copy.config.n_positions == context
        assert torch.equal(copy(ids).logits, model(ids).logits)

    succeed(file_tool, "write-checkpoint", "run.safetensors")
    succeed(trainer, "--load=run.safetensors", "--export=text")
    saved = load_file("run.safetensors")
    for name, values in load_export("text").transformer.named_parameters():
        is_linear = name.startswith("h.") and values.ndim == 2
        assert torch.equal(values.T if is_linear else values, saved[f"weights.{name}"]), name
    text = "a step, and then a step.\n"
    wanted = [sorted(set(text)).index(letter) for letter in text]
    tokenizer = AutoTokenizer.from_pretrained("text")
    assert tokenizer.encode(text) == wanted and tokenizer.decode(wanted) == text

    status, output = run(trainer, "--load=model", "--export=text")
    assert status == 1 and "model.safetensors: it exists" in output, output


if __name__ == "__main__":
    main(seeded, trained, exports)
