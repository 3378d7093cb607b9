#!/usr/bin/env bash
# Runs the formatters, linters and type checker, and checks docs/reference/. It needs a configured
# build/, and the programs that .ci/run installs. --analyze adds clang's analyzer, which is slow.
# With files as arguments, it runs only clang-tidy, on those.
set -euo pipefail
cd "$(dirname "$0")/.."

export MORE_CHECKS=""
if [[ ${1:-} == --analyze ]]; then
  MORE_CHECKS="clang-analyzer-core.*,clang-analyzer-cplusplus.*"
  shift
fi

tidy() {
  local cuda
  if [[ $1 == samples/libtorch/* ]] && ! grep -q "$1" build/compile_commands.json; then
    echo "skipped: $1, because LibTorch was not found"
    return
  elif [[ $1 != *.cu ]]; then
    if [[ $1 == *.cxx ]]; then MORE_CHECKS+=,-bugprone-suspicious-include; fi
    clang-tidy-22 --quiet --checks="$MORE_CHECKS" -p build \
      --extra-arg=-Wno-error --extra-arg=-I"$PWD/include" \
      --extra-arg=-Xclang --extra-arg=-fno-validate-pch "$1"
    return
  fi
  # The compile database has nvcc's flags, which clang does not read.
  cuda=$(sed -n 's/^STEPGRAPH_CUDA_ROOT:INTERNAL=//p' build/CMakeCache.txt)
  clang-tidy-22 --quiet --checks="$MORE_CHECKS" "$1" -- \
    -x cuda --cuda-path="$cuda" --cuda-host-only --cuda-gpu-arch=sm_90 \
    -nocudalib -std=c++20 -Wno-unknown-cuda-version -isystem "$cuda/include/cccl" \
    -Iinclude -Isrc -Isamples/train -Itests -Itools/python '-DSTEPGRAPH_VERSION=""'
}
export -f tidy

# In a unity build, a file is read through the unit that includes it, as the compiler reads it.
tidy_all() {
  local file units
  mapfile -t units < <(sed -n 's|.*"file": "\(.*/Unity/.*\)".*|\1|p' build/compile_commands.json)
  while IFS= read -r -d '' file; do
    grep -lZF "\"$(realpath "$file")\"" /dev/null "${units[@]}" || printf '%s\0' "$file"
  done | sort -zu | xargs -0 -n1 -P"$(nproc)" bash -c 'tidy "$@"' tidy
}

# Clang cannot read GCC's precompiled headers, and takes its own if it finds them beside those.
find build -name cmake_pch.hxx -exec clang++-22 -w -std=c++20 -O3 -DNDEBUG -DFMT_SHARED \
  -fpch-instantiate-templates -x c++-header {} -o {}.pch \;

if (($# > 0)); then
  printf '%s\0' "$@" | tidy_all
  exit
fi

files() { git ls-files -z --cached --others --exclude-standard -- "$@"; }

tools/check_layers.py
python3 -B -m tools.reference --check
files '*.cpp' '*.hpp' '*.cu' '*.cuh' | xargs -0 clang-format-22 --dry-run --Werror
files '*.sh' .ci/run | xargs -0 shellcheck
ruff format --check
ruff check
mypy tools samples
files '*.cpp' '*.cu' | tidy_all
