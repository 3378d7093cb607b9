"""Loads, samples, fine-tunes and keeps the trainer's models. Usage: weights_test.py CASE TRAINER"""

import json
import os
import random
from pathlib import Path

from harness import main, require_packages, succeed

PHRASE = "one graph, one step. "


def summary_of(trainer, *flags):
    """With the last line that the trainer printed."""
    output = succeed(trainer, *flags, "--summary=run.json")
    print(output)
    assert "warning" not in output
    return json.loads(Path("run.json").read_text()) | {"last_line": output.splitlines()[-1]}


def learn_phrase(trainer, *flags):
    Path("text.txt").write_text(PHRASE * 400)
    return summary_of(trainer, "--data=text.txt", "--steps=300", "--checkpoint=first", *flags)


def loads(trainer):
    sampling = ["--sample=80", "--temperature=3", "--prompt=one gr"]
    run = learn_phrase(trainer, "--val-batches=6", "--export=model", *sampling)
    for model in ("first", "model"):
        loaded = summary_of(
            trainer, f"--load={model}", "--data=text.txt", "--val-batches=6", *sampling
        )
        for key in ("val_loss", "weights_hash", "last_line"):
            assert loaded[key] == run[key], (model, key, loaded[key], run[key])
    alone = succeed(trainer, "--load=first", "--sample=80", "--temperature=0", "--prompt=one gr")
    assert alone.splitlines()[-1] == (PHRASE * 5)[:86], alone


def write_constant_model(logits):
    """A GPT-2 whose last norm puts out the first unit vector, so its logits are always these."""
    import numpy as np
    from safetensors.numpy import save_file

    shapes = {"wte.weight": (len(logits), 128), "wpe.weight": (64, 128)}
    shapes |= {"ln_f.weight": (128,), "ln_f.bias": (128,)}
    layers = {"ln_1": (128,), "attn.c_attn": (128, 384), "attn.c_proj": (128, 128)}
    layers |= {"ln_2": (128,), "mlp.c_fc": (128, 512), "mlp.c_proj": (512, 128)}
    for block in range(2):
        for name, shape in layers.items():
            shapes |= {f"h.{block}.{name}.weight": shape, f"h.{block}.{name}.bias": shape[-1:]}
    tensors = {name: np.zeros(shape, "<f4") for name, shape in shapes.items()}
    tensors["wte.weight"][:, 0] = logits
    tensors["ln_f.bias"][0] = 1
    save_file(tensors, "constant")


def top_k(trainer):
    require_packages("numpy", "safetensors", gpu_test=True)
    # They are exact in bf16, and the cuts below fall among equal ones on either side of zero.
    logits = [-3.0] * 1000
    for logit, ids in {2: (700, 5), 0.5: (999, 300, 256), 0: (40,), -0.25: (900, 41)}.items():
        for id_ in ids:
            logits[id_] = logit
    likeliest = sorted(range(len(logits)), key=lambda id_: -logits[id_])
    write_constant_model(logits)

    def drawn(*flags):
        output = succeed(trainer, "--load=constant", "--heads=4", "--sample=400", *flags)
        return {int(word) for word in output.splitlines()[-1].split()[1:]}

    # So hot that every token within the cut is about as likely as any other.
    for k in (4, 7, 10):
        ids = drawn(f"--top-k={k}", "--temperature=100")
        assert ids == set(likeliest[:k]), (k, ids)
    assert drawn("--top-k=1", "--temperature=100") == drawn("--temperature=0") == {5}
    assert len(drawn("--top-k=5000", "--temperature=100")) > 200


def fine_tunes(trainer):
    first = learn_phrase(trainer, "--layers=2")
    # At a rate of 0, the one step leaves the weights as they were loaded.
    flags = ["--init-from=first", "--data=text.txt", "--steps=1", "--learning-rate=0"]
    same = summary_of(trainer, *flags)
    assert (same["weights_hash"], same["val_loss"]) == (first["weights_hash"], first["val_loss"])

    # This text has fewer bytes, so by an alphabet of its own they would have other ids.
    Path("less.txt").write_text("one step. " * 400)
    flags = ["--init-from=first", "--data=less.txt", "--checkpoint=second", "--resume"]
    flags += ["--sample=40", "--temperature=0", "--prompt=one st"]
    second = summary_of(trainer, *flags, "--steps=200")
    assert second["parameters"] == first["parameters"] and second["val_loss"] < 0.1
    assert second["last_line"] == ("one step. " * 5)[:46]
    # A restart takes the shape and the alphabet from its own checkpoint.
    os.remove("first")
    assert "after step 200" in succeed(trainer, *flags, "--steps=210")
    assert "graph," in succeed(trainer, "--load=second", "--sample=1", "--prompt=graph,")


def keeps(trainer):
    # Noise is soon learned by heart, and from then on the validation loss rises.
    Path("noise.txt").write_text("".join(random.Random(0).choices("abcdefgh", k=1000)))
    os.mkdir("kept")
    flags = ["--data=noise.txt", "--checkpoint=kept/run.safetensors", "--resume", "--val-every=30"]
    flags += ["--checkpoint-every=100", "--metrics=metrics.jsonl", "--keep-best", "--keep-last=2"]
    summary_of(trainer, *flags, "--steps=400")
    run = summary_of(trainer, *flags, "--steps=600")
    lines = map(json.loads, Path("metrics.jsonl").read_text().splitlines())
    best, step = min((line["val_loss"], line["step"]) for line in lines if "val_loss" in line)
    assert best == run["best_val_loss"] and step < 400, (best, step)

    labels = ["best.", "", "step-500.", "step-600."]
    assert sorted(os.listdir("kept")) == [f"run.{label}safetensors" for label in labels]
    for label, loss in {"best": best, "step-600": run["val_loss"]}.items():
        kept = summary_of(trainer, f"--load=kept/run.{label}.safetensors", "--data=noise.txt")
        assert kept["val_loss"] == loss, (label, kept, loss)


main(loads, top_k, fine_tunes, keeps)
