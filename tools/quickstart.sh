#!/usr/bin/env bash
# Installs what is missing, builds what the README runs, and trains a small GPT eagerly and as a
# graph.
# Arguments go to stepgraph-train, as in: tools/quickstart.sh --data book.txt
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

"$root/tools/install-packages.sh"
(
  cd "$root"
  cmake --preset default >/dev/null
  cmake --build --preset default --parallel "$(nproc)" \
    --target stepgraph-train stepgraph-check sample-hazards sample-readme
)

summaries=$(mktemp -d)
trap 'rm -r "$summaries"' EXIT
train=("$root/build/bin/stepgraph-train" --log-every 500 --val-every 0)
"${train[@]}" --mode eager --summary "$summaries/eager" "$@"
"${train[@]}" --mode graph --summary "$summaries/graph" --sample 400 "$@"

python3 - "$summaries/eager" "$summaries/graph" <<'PYTHON'
import json
import sys

eager, graph = (json.load(open(path)) for path in sys.argv[1:])
same = eager["weights_hash"] == graph["weights_hash"]
before, after = eager["ms_per_step"], graph["ms_per_step"]
print(f"\neager {before:.3f} ms/step, graph {after:.3f} ms/step: {before / after:.1f}x,", end=" ")
print("with bit-identical weights" if same else "but THE WEIGHTS DIFFER")
sys.exit(0 if same else 1)
PYTHON
