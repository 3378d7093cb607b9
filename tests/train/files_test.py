"""Compares the trainer's files with Python's. Usage: files_test.py CASE FILE_TOOL"""

import random
import subprocess
import zlib
from pathlib import Path
from unicodedata import ucd_3_2_0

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


def download(name):
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download("openai-community/gpt2", name))
    except Exception as error:  # noqa: BLE001 (the type depends on the client's version)
        skip(f"cannot download GPT-2: {error}")


def published(tool):
    require_packages("numpy", "safetensors", "huggingface_hub")
    import numpy as np
    from safetensors.numpy import load_file

    download("config.json")
    model = download("model.safetensors")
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


def prompts(tool):
    require_packages("tokenizers", "huggingface_hub")
    from tokenizers import Tokenizer

    whole, vocabulary, _ = map(download, ("tokenizer.json", "vocab.json", "merges.txt"))
    Path("encoder.json").write_bytes(vocabulary.read_bytes())  # With no merges beside it.
    chance = random.Random(0)
    pieces = [*"   \n\t'.,-1", *"s t re ve m ll d S the 2024 é ß Ж 日本 한 — ” ½ 😀".split()]
    pieces += ["\xa0", "\u3000", "\u0301", "\r\n", "<|endoftext|>", "<|"]
    texts = ["".join(chance.choices(pieces, k=chance.randrange(12))) for _ in range(1000)]
    texts.append(Path(__file__).read_text(encoding="utf-8"))
    wanted = [text.ids for text in Tokenizer.from_file(str(whole)).encode_batch(texts)]

    def ask(*words, texts):
        text = "".join(f"{text}\0" for text in texts).encode()
        done = subprocess.run([tool, *words], input=text, stdout=subprocess.PIPE, check=True)
        return done.stdout.decode().splitlines()

    for path in (whole, vocabulary, "encoder.json"):
        for text, ids, line in zip(texts, wanted, ask("encode", path, texts=texts), strict=True):
            assert line == " ".join(map(str, ids)), (path, text, ids, line)

    # Each kind of character is cut from these neighbours in its own way.
    # Later letters may be unknown to either side.
    codes = [
        code for code in range(1, 0x10000) if ucd_3_2_0.category(chr(code)) not in ("Cn", "Cs")
    ]
    codes += range(0x1F300, 0x1FB00)
    texts = ["a{0}1{0}!{0}".format(chr(code)) for code in codes]
    cutter = Tokenizer.from_file(str(whole)).pre_tokenizer
    for text, line in zip(texts, ask("cut", texts=texts), strict=True):
        sizes = [len(word) for word, _ in cutter.pre_tokenize_str(text)]
        assert line == " ".join(map(str, sizes)), (hex(ord(text[1])), sizes, line)
    print(f"{len(wanted)} prompts and {len(codes)} characters are encoded as GPT-2 does")


main(checkpoint, published, prompts)
