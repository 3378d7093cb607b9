"""Turns input.txt into shards of GPT-2 tokens. See docs/fine-tuning.md."""

from pathlib import Path

import numpy as np
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained("gpt2")  # The folder from step 1.
text = Path("input.txt").read_text(encoding="utf-8")
ids = np.array(tokenizer.encode(text, verbose=False), np.uint16)

held_out, shard = len(ids) // 10, 10_000_000
train = ids[:-held_out]
Path("shards").mkdir()
for index, first in enumerate(range(0, len(train), shard)):
    np.save(f"shards/train_{index:04}.npy", train[first : first + shard])
np.save("val.npy", ids[-held_out:])
print(f"{len(train)} tokens train, and {held_out} validate")
