#!/usr/bin/env bash
# Installs whichever of these Debian or Ubuntu packages are missing, and those that the build needs.
set -euo pipefail

needed=(g++ cmake ninja-build pkg-config python3 catch2 libcli11-dev libdw-dev libfmt-dev
  libpcre2-dev libutfcpp-dev nlohmann-json3-dev zlib1g-dev "$@")

if ! command -v apt-get >/dev/null; then
  echo "This is not Debian or Ubuntu; going on as if these were installed: ${needed[*]}" >&2
  exit 0
fi

missing=()
for package in "${needed[@]}"; do
  state=$(dpkg-query --show --showformat='${db:Status-Status}' "$package" 2>/dev/null || true)
  [[ $state == installed ]] || missing+=("$package")
done
((${#missing[@]} > 0)) || exit 0

as_root=(env DEBIAN_FRONTEND=noninteractive)
if ((EUID != 0)); then
  if ! command -v sudo >/dev/null; then
    echo "These packages are missing, and there is no sudo to install them: ${missing[*]}" >&2
    exit 1
  fi
  as_root=(sudo "${as_root[@]}")
fi
echo "Installing ${missing[*]}"
"${as_root[@]}" apt-get update -qq
"${as_root[@]}" apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
