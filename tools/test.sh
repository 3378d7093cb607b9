#!/usr/bin/env bash
# Installs what is missing, builds everything, and runs the tests. Arguments go to ctest.
# Without a GPU its tests are skipped, or fail under STEPGRAPH_REQUIRE_GPU=1.
set -euo pipefail
cd "$(dirname "$0")/.."

tools/install-packages.sh
cmake --preset default
cmake --build --preset default --parallel "$(nproc)"
jobs=$(nproc)
ctest --preset default --parallel $((jobs < 8 ? jobs : 8)) "$@"
