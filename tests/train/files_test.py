"""Compares the trainer's files with Python's. Usage: files_test.py CASE FILE_TOOL"""

import zlib
from pathlib import Path

from harness import main, require_packages, skip, succeed

FIXTURE = Path(__file__).resolve().parent / "data/version-1.safetensors"


def checkpoint(tool):
    require_packages("numpy", "safetensors")
    import numpy as np
    from safetensors import safe_open
    from safetensors.numpy import load_file

    succeed(tool, "write-checkpoint", "new.safetensors")
    text = b"a step, and then a step.\n"
    alphabet = bytes(sorted(set(text)))
    ids = np.array([alphabet.index(byte) for byte in text], "<i4")
    for path in (Path("new.safetensors"), FIXTURE):
        with safe_open(path, "numpy") as file:
            metadata = file.metadata()
        assert (metadata["format"], metadata["version"]) == ("stepgraph-train", "1"), metadata
        assert (metadata["step"], metadata["updates"]) == ("7", "6"), metadata
        assert bytes.fromhex(metadata["alphabet"]) == alphabet
        assert int(metadata["data_crc32"], 16) == zlib.crc32(ids.tobytes())

        tensors = load_file(path)
        assert tensors.pop("crc32").view("<u4")[0] == zlib.crc32(path.read_bytes()[:-4])
        assert len(tensors) == 3 * 16
        assert tensors["weights.wte.weight"].shape == (len(alphabet), 2)
        assert tensors["mean.h.0.mlp.c_fc.weight"].shape == (8, 2)
        for name, values in tensors.items():
            group, parameter = name.split(".", 1)
            wanted = 7 + sum(parameter.encode()) + np.arange(values.size) / 4
            factor = {"weights": 1, "mean": -1, "variance": 2}[group]
            assert np.array_equal(values.ravel(), factor * wanted), name
        print(f"{path.name}: {len(tensors)} tensors and the checksum are right")


def published(tool):
    require_packages("numpy", "safetensors", "huggingface_hub")
    import numpy as np
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        hf_hub_download("openai-community/gpt2", "config.json")
        model = Path(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    except Exception as error:  # noqa: BLE001 (the type depends on the client's version)
        skip(f"cannot download GPT-2: {error}")

    layout = succeed(tool, "load-gpt2", model.parent, "flat").splitlines()
    flat = np.memmap("flat", "<f4", "r")
    theirs = load_file(model)
    count = 0
    for name, *numbers in map(str.split, layout):
        offset, *shape = map(int, numbers)
        ours = flat[offset : offset + np.prod(shape)].reshape(shape)
        wanted = theirs.pop(name)
        count += wanted.size
        if name.startswith("h."):
            wanted = wanted.T
        if name == "wte.weight":
            wanted = np.pad(wanted, ((0, 50304 - 50257), (0, 0)))
        assert np.array_equal(ours, wanted), name
    assert set(theirs) == {f"h.{layer}.attn.bias" for layer in range(12)}, list(theirs)
    assert (len(layout), count) == (148, 124_439_808)
    print(f"{len(layout)} tensors with {count} parameters are equal")


main(checkpoint, published)
