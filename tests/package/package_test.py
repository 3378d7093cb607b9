"""Builds outside projects against the package. Usage: package_test.py CASE BUILD"""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from harness import main, require_gpu, require_packages, succeed

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent.parent


def cached(build, name):
    return re.search(rf"^{name}:\w+=(.*)$", (build / "CMakeCache.txt").read_text(), re.M)[1]


def install(build, name="préfix of stepgraph"):
    succeed("cmake", "--install", build, "--prefix", "first place")
    return Path("first place").rename(name).resolve()


def build_project(build, source, *settings):
    settings += (
        f"CMAKE_CUDA_COMPILER={cached(build, 'CMAKE_CUDA_COMPILER')}",
        f"CUDAToolkit_ROOT={cached(build, 'STEPGRAPH_CUDA_ROOT')}",
        f"CMAKE_CUDA_ARCHITECTURES={cached(build, 'CMAKE_CUDA_ARCHITECTURES').split(';')[0]}",
    )
    succeed("cmake", "-GNinja", "-S", source, "-B", "out", *(f"-D{each}" for each in settings))
    succeed("cmake", "--build", "out", "--parallel", os.cpu_count())


def build_consumer(build, *settings):
    shutil.copytree(HERE / "consumer", "consumer")
    for name in ("loop.cu", "sample_main.hpp"):
        shutil.copy(ROOT / "samples" / name, "consumer")
    build_project(build, "consumer", *settings)


def check_host_program(path, own_fmt=False):
    output = subprocess.run([path], stdout=subprocess.PIPE, text=True, check=True).stdout
    assert "key {8, 128} of 1 rank" in output and ("own fmt 1.5" in output) == own_fmt, output
    assert "last value 3" in output or "no usable GPU" in output, output


def installed(build):
    prefix = install(build)
    for path in [*prefix.rglob("*.cmake"), *prefix.rglob("*.pc")]:
        for place in (str(ROOT), str(build), "first place"):
            assert place not in path.read_text(), (path, place)
    for header in (prefix / "include").rglob("*.*"):
        assert not re.search(
            r"#include <(fmt|nlohmann|CLI|nccl|cupti|elfutils)", header.read_text()
        )
    build_consumer(build, f"CMAKE_PREFIX_PATH={prefix}", "HOST_ONLY=ON")
    check_host_program("out/host")
    assert "/stepgraph" in re.search(r"R(UN)?PATH.*", succeed("readelf", "-d", "out/host"))[0]
    assert list(prefix.rglob("stepgraph/libstepgraph-dw.so"))
    assert "host-sync" in succeed(prefix / "bin/stepgraph-check", "--explain", "host-sync")

    prefix = prefix.rename("plain").resolve()  # pkg-config cannot write a path with a space.
    os.environ["PKG_CONFIG_PATH"] = str(next(prefix.rglob("pkgconfig")))
    flags = shlex.split(succeed("pkg-config", "--cflags", "--libs", "stepgraph-ranks"))
    runtime = succeed("pkg-config", "--variable=cuda_libdir", "stepgraph").strip()
    succeed("c++", "-std=c++17", "consumer/host.cpp", *flags, f"-Wl,-rpath,{runtime}", "-o", "made")
    check_host_program("./made")


def archive(build):
    succeed("cpack", "--config", build / "CPackConfig.cmake", "-B", Path.cwd() / "packed")
    with tarfile.open(next(Path("packed").glob("*.tar.gz"))) as packed:
        packed.extractall("unpacked")
    prefix = next(Path("unpacked").iterdir()).resolve()
    build_consumer(build, f"CMAKE_PREFIX_PATH={prefix}", "OWN_FMT=ON")
    check_host_program("out/host", own_fmt=True)
    assert succeed("out/loop", "--version") == "stepgraph of a consumer\n"


def wrapped(build):
    """nvcc is a script outside its toolkit, in a prefix that links libcudart and nothing else."""
    toolkit = Path(cached(build, "STEPGRAPH_CUDA_ROOT"))
    outside = Path("outside").resolve()
    nvcc = outside / "bin/nvcc"
    nvcc.parent.mkdir(parents=True)
    nvcc.write_text(f'#!/bin/sh\nexec {shlex.quote(str(toolkit / "bin/nvcc"))} "$@"\n')
    nvcc.chmod(0o755)
    (outside / "lib").mkdir()
    (outside / "lib/libcudart.so").symlink_to(cached(build, "CUDA_cudart_LIBRARY"))

    configure = ["cmake", "-GNinja", f"-DCUDAToolkit_ROOT={outside}"]
    succeed(*configure, "-S", ROOT, "-B", "own", f"-DCMAKE_CUDA_COMPILER={nvcc}")
    assert toolkit.samefile(cached(Path("own"), "STEPGRAPH_CUDA_ROOT"))

    package = f"-DCMAKE_PREFIX_PATH={install(build)}"
    succeed(*configure, "-S", HERE / "consumer", "-B", "out", package, "-DHOST_ONLY=ON")
    succeed("cmake", "--build", "out")
    check_host_program("out/host")


def fetched(build):
    commit = succeed("git", "-C", ROOT, "rev-parse", "HEAD").strip()
    build_consumer(build, f"GIT_URL={ROOT.as_uri()}", f"GIT_TAG={commit}", "OWN_FMT=ON")
    check_host_program("out/host", own_fmt=True)
    assert succeed("out/loop", "--version") == "stepgraph of a consumer\n"


def trains(build):
    require_gpu()
    prefix = install(build)
    build_consumer(build, f"CMAKE_PREFIX_PATH={prefix}")
    check_host_program("out/host")
    assert succeed("out/loop").endswith("w = 3.00\n")
    assert "hazard.cpp:9" in succeed("out/hazard")
    trainer = [prefix / "bin/stepgraph-train", "--steps=20", "--val-batches=2"]
    assert "validation loss" in succeed(prefix / "bin/stepgraph-check", "--", *trainer)


def libtorch(build):
    require_gpu()
    require_packages("torch", gpu_test=True)
    ask = "import torch; print(torch.utils.cmake_prefix_path)"
    prefixes = f"{install(build, 'prefix')};{succeed(sys.executable, '-c', ask).splitlines()[-1]}"
    build_project(build, ROOT / "samples/libtorch", f"CMAKE_PREFIX_PATH={prefixes}")
    outputs = [
        succeed("env", f"STEPGRAPH_MODE={mode}", "out/bin/sample-libtorch")
        for mode in ("replay", "eager")
    ]
    replayed, eager = (re.search(r"last loss: (.*)\n(\d+) replays", each) for each in outputs)
    print(*outputs)
    assert (replayed[2], eager[2]) == ("197", "0")
    assert replayed[1] == eager[1] and float(eager[1]) < 0.1


if __name__ == "__main__":
    main(installed, archive, wrapped, fetched, trains, libtorch)
