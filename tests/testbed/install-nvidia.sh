#!/usr/bin/env bash
# Installs what the GPU shim's tests need, none of which wants a GPU. Safe to run again.
#
#   nvidia/python    cuda-bindings and numba-cuda
#   nvidia/cudart-N  libcudart 11, 12 and 13, with their headers
#   nvidia/ptxas     NVIDIA's assembler
#   nvidia/driver    NVIDIA's real libcuda.so.1
#   nvidia/glibc     glibc 2.17 with its loader
#
# Needs python3, and for the last two, micromamba.
set -euo pipefail

root=${XDG_CACHE_HOME:-$HOME/.cache}/ration/nvidia
mkdir -p "$root"
exec 9>"$root/lock"
flock 9

# once NAME INSTALLER PACKAGE...: fills $root/NAME, unless it already holds these very packages.
once() {
  local dir=$root/$1 installer=$2
  shift 2
  [[ -f $dir/installed && $(<"$dir/installed") == "$*" ]] && return
  echo "installing $*" >&2
  rm -rf "$dir"
  "$installer" "$dir" "$@"
  echo "$*" >"$dir/installed"
}

venv() {
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet --disable-pip-version-check "${@:2}"
}

wheels() {
  "$root/python/bin/pip" install --quiet --disable-pip-version-check --no-deps --target "$@"
}

conda() {
  micromamba create --quiet --yes --no-deps --channel conda-forge --prefix "$@"
}

once python venv cuda-bindings==13.5.1 cuda-core==1.3.1 'numba-cuda[cu13]==0.30.4'
once cudart-11 wheels nvidia-cuda-runtime-cu11==11.8.89
once cudart-12 wheels nvidia-cuda-runtime-cu12==12.9.79
once cudart-13 wheels nvidia-cuda-runtime==13.5.76 nvidia-nvml-dev==13.5.79
once ptxas wheels nvidia-cuda-nvcc-cu12==12.9.86
if hash micromamba 2>/dev/null; then
  once driver conda cuda-compat-impl=595.45.04
  once glibc conda sysroot_linux-64=2.17
fi
