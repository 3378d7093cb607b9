"""Data files as Python writes them. Usage: data_test.py CASE PROGRAM"""

import bz2
import gzip
import lzma
import pickle
import signal
import subprocess
import tarfile
from pathlib import Path

from harness import main, require_packages, run, succeed
from job import await_step, files, summary


def arrays(tool):
    require_packages("numpy")
    import numpy as np

    def check(array, version=None):
        with open("ids.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        ids = [int(word) for word in succeed(tool, "read-data", "ids.npy").split()]
        assert ids == array.ravel().tolist(), (array.dtype, array.shape, version)

    ids = np.random.default_rng(0).integers(50257, size=120)
    for dtype in ("u1", "i1", "<u2", "<i2", "<u4", "<i4", "<u8", "<i8", ">u2", ">i4", ">i8"):
        check((ids % min(np.iinfo(dtype).max, 50257)).astype(dtype))
    for version in ((1, 0), (2, 0), (3, 0)):
        check(ids.astype(np.uint16), version)
    for shape in ((10, 12), (120, 1), (2, 3, 20)):
        check(ids.reshape(shape))

    # As build-nanogpt names and saves its shards.
    Path("edu").mkdir()
    for i, part in enumerate(np.split(ids.astype(np.uint16), 3)):
        np.save(f"edu/edufineweb_{'train' if i else 'val'}_{i:06d}", part)
    assert succeed(tool, "read-data", "edu").split() == [str(each) for each in ids[40:]]


def refusals(tool):
    require_packages("numpy", "safetensors")
    import numpy as np
    from safetensors.numpy import save_file

    def refused(name, cause):
        status, output = run(tool, "read-data", name)
        assert status == 1 and output.startswith(f"{name}: ") and cause in output, (name, output)

    ids = np.arange(1000, 1200)
    for cause, array in {
        "floats": ids.astype(np.float32),
        "strings": np.array(["some", "words"]),
        "Python objects": np.array([[1], [2, 3]], object),
        "records": np.zeros(3, [("id", "u2")]),
        "column by column": ids.reshape(10, 20).T,
        "token 1 has id -100, which is negative": np.array([5, -100], np.int16),
        "token 0 has id 4294967297": np.array([2**32 + 1]),
        "no tokens": ids[:0],
    }.items():
        np.save("bad.npy", array)
        refused("bad.npy", cause)

    text = b"Words, and then some more words.\n" * 40
    for name, contents, cause in (
        ("a.txt.gz", gzip.compress(text), "gzip"),
        ("gzip.bin", gzip.compress(ids.tobytes()), "gzip"),
        ("a.bz2", bz2.compress(text), "bzip2"),
        ("a.xz", lzma.compress(text), "xz"),
        *((f"{each}.pkl", pickle.dumps(text.decode(), each), "pickle") for each in (2, 3, 4, 5)),
        ("pickle.bin", pickle.dumps(ids.astype(np.uint16)), "pickle"),
        ("32.bin", ids.astype(np.uint32).tobytes(), "--data-format uint32"),
        ("64.bin", ids.astype(np.int64).tobytes(), "--data-format uint64"),
    ):
        Path(name).write_bytes(contents)
        refused(name, cause)
    for style in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        with tarfile.open("a.tar", "w", format=style) as archive:
            archive.add("32.bin")
        refused("a.tar", "tar archive")
    np.savez("a.npz", ids)
    refused("a.npz", "zip archive")
    save_file({"ids": ids}, "a.safetensors")
    refused("a.safetensors", "a safetensors file")


def shards(trainer):
    """Training ids count up and validation ids count down, so the losses show which one trained."""
    require_packages("numpy", gpu_test=True)
    import numpy as np

    Path("web").mkdir()
    Path("web/README.md").write_text("Tokens.\n")
    for i, part in enumerate(np.array_split(np.arange(30_000) % 101, 3)):
        np.save(f"web/web_train_{i + 1:06d}", part.astype(np.uint16))
    np.save("web/web_val_000000", (-np.arange(10_000) % 101).astype(np.uint16))
    flags = ["--vocab=101", "--steps=3000", "--dropout=0.1", "--log-every=10", "--val-batches=4"]

    output = succeed(trainer, "--data=web", *flags, *files("whole"))
    assert "in epochs of 39.0 steps; validating on 10000 of web_val_000000.npy" in output, output
    whole = summary("whole")
    assert whole["train_loss"] < 0.5 and whole["val_loss"] > np.log(101), whole

    # The same files, as a quoted glob and then as a shell expands it.
    flags += ["--val-data=web/web_val_000000.npy", "--resume", *files("parts")]
    with subprocess.Popen(
        [trainer, "--data=web/*train*.npy", *flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        await_step(process, 50)
        process.send_signal(signal.SIGTERM)
        output = process.communicate(timeout=90)[0]
    assert process.returncode == 143, output
    output = succeed(trainer, "--data", *Path("web").glob("*train*.npy"), *flags)
    assert "resuming from" in output and "note:" not in output, output
    for key in ("weights_hash", "val_loss", "best_val_loss"):
        assert summary("parts")[key] == whole[key], (summary("parts"), whole)

    Path("web/web_train_000001.npy").rename("web/web_train_000004.npy")
    status, output = run(trainer, "--data=web", *flags)
    assert status == 1 and "data_shards was 3 files" in output, output


main(arrays, refusals, shards)
