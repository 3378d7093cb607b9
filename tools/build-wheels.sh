#!/usr/bin/env bash
# Builds the source distribution, and from it a manylinux wheel for each CUDA and Python version.
# The compilers come from conda-forge, so it needs micromamba, but no toolkit and no container.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)

cudas="12 13"
pythons="3.10 3.11 3.12 3.13"
architectures="80-real;90-real;100-real;120"
output=$root/dist
work=$root/build-wheels
platform=manylinux_2_28_x86_64

usage="Usage: tools/build-wheels.sh [OPTION VALUE]...
  --cuda           CUDA major versions (default: '$cudas')
  --python         Python versions (default: '$pythons')
  --architectures  as CMAKE_CUDA_ARCHITECTURES (default: '$architectures')
  --output         the folder for the packages (default: dist)
  --work           the folder that keeps the compilers and their cache (default: build-wheels)"

fail() { echo "$1" >&2 && exit 2; }

while (($# > 0)); do
  if [[ $1 == --help ]]; then echo "$usage" && exit; fi
  (($# > 1)) || fail "$usage"
  case $1 in
    --cuda) cudas=$2 ;;
    --python) pythons=$2 ;;
    --architectures) architectures=$2 ;;
    --output) output=$(realpath -m "$2") ;;
    --work) work=$(realpath -m "$2") ;;
    *) fail "$usage" ;;
  esac
  shift 2
done
for cuda in $cudas; do
  [[ $cuda == 1[23] ]] || fail "--cuda takes 12 and 13, not $cuda"
done
for tool in micromamba readelf; do
  command -v $tool >/dev/null || fail "$tool is needed, and is not on the PATH"
done

# environment NAME CONDA_PACKAGES [PIP_PACKAGES] fills $work/NAME, unless it has those already.
environment() {
  local prefix=$work/$1 wanted="$2 ${3:-}"
  if [[ -f $prefix/packages && $(<"$prefix/packages") == "$wanted" ]]; then return; fi
  rm -rf "$prefix"
  # shellcheck disable=SC2086  # These are lists.
  {
    micromamba create --yes --prefix "$prefix" --override-channels --channel conda-forge $2
    if [[ -n ${3:-} ]]; then "$prefix/bin/python" -m pip install --no-input $3; fi
  } >"$work/$1.log" 2>&1 || { cat "$work/$1.log" >&2 && exit 1; }
  echo "$wanted" >"$prefix/packages"
}

# One host compiler serves both toolkits, so that code with no CUDA in it is compiled only once.
host=$work/host
backend="$(grep '^nanobind==' "$root/.ci/requirements.txt") scikit-build-core==1.2.1"
mkdir -p "$work" "$output"
environment host "gxx_linux-64=13 sysroot_linux-64=2.28 ccache cmake=3.30 ninja patchelf
  cli11=2.3 elfutils=0.192 fmt=9.1 nlohmann_json=3.11 utfcpp=3.2 zlib python=3.12 pip wheel" \
  "auditwheel==6.8.2 build $backend"
rm -f "$host/include/iconv.h"  # It comes with elfutils' dependencies, and would hide glibc's own.

export PATH=$host/bin:$PATH CCACHE_DIR=${CCACHE_DIR:-$work/ccache} CCACHE_BASEDIR=$work
export CXX=$host/bin/x86_64-conda-linux-gnu-g++ CMAKE_GENERATOR=Ninja
export CUDAHOSTCXX=$CXX CUDAARCHS=$architectures
unset CXXFLAGS CUDAFLAGS LDFLAGS

rm -rf "$work/sdist"
python -m build --sdist --no-isolation --outdir "$work/sdist" "$root"
cp "$work"/sdist/*.tar.gz "$output"

# Unpacks the source distribution, and adds what only a binary package needs.
prepare_source() {
  rm -rf "$work/source" "$work/build"
  mkdir "$work/source"
  tar --extract --file "$work"/sdist/*.tar.gz --directory "$work/source" --strip-components=1
  echo "result = \"{value}+cu$1\"" >>"$work/source/pyproject.toml"
  python "$root/tools/wheel_licenses.py" "$work/source/third-party" "$host" "$work/cuda$1"
}

# build_wheel CUDA PYTHON. The versions of Python share a build folder. Nothing is taken from the
# system's folders, which may hold another toolkit or need a later glibc.
build_wheel() {
  local toolkit=$work/cuda$1 cupti
  cupti=$(dirname "$(find "$toolkit" -name cupti.h)")
  rm -rf "$work"/{unchecked,unpacked,untested}
  CUDACXX=$toolkit/bin/nvcc "$work/python$2/bin/python" -m build --wheel --no-isolation \
    --outdir "$work/unchecked" "$work/source" \
    -Cbuild-dir="$work/build" -Cwheel.license-files='third-party/**/*' \
    -Ccmake.define.{STEPGRAPH_PORTABLE,CMAKE_UNITY_BUILD}=ON \
    -Ccmake.define.CMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache \
    -Ccmake.define.CMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF \
    -Ccmake.define.CMAKE_PREFIX_PATH="$host" -Ccmake.define.STEPGRAPH_CUPTI_INCLUDE_DIR="$cupti"
  # conda's compiler writes its own folder into each binary's search path.
  wheel unpack --dest "$work/unpacked" "$work"/unchecked/*.whl
  patchelf --remove-rpath "$work"/unpacked/*/stepgraph/{bin/*,lib/*.so}
  wheel pack --dest-dir "$work/unchecked" "$work"/unpacked/*
  # This fails on any symbol that glibc 2.28 lacks, and copies in the libraries that libdw needs.
  auditwheel repair --plat $platform --only-plat --exclude "libcudart.so.$1" \
    --ldpaths "$host/lib" --wheel-dir "$work/untested" "$work"/unchecked/*.whl
  for case in installs loads; do
    PYTHONPATH=$root/tests/support "$work/python$2/bin/python" \
      "$root/tests/package/wheel_test.py" $case "$work"/untested/*.whl
  done
  cp "$work"/untested/*.whl "$output"
}

for cuda in $cudas; do
  # The oldest toolkits that know Blackwell. Only CUPTI's headers are used.
  case $cuda in
    12) version=12.8 cupti=nvidia-cuda-cupti-cu12 ;;
    13) version=13.0 cupti=nvidia-cuda-cupti ;;
  esac
  environment "cuda$cuda" "cuda-version=$version cuda-cudart-dev cuda-nvcc-impl cuda-nvtx-dev
    libcurand-dev python=3.12 pip" "$cupti==$version.*"
  prepare_source "$cuda"
  for python in $pythons; do
    environment "python$python" "python=$python pip" "build $backend"
    build_wheel "$cuda" "$python"
  done
done
ls -lh "$output"
