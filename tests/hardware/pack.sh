#!/usr/bin/env bash
# Packs the hardware suite into a directory that needs only Python, PyTorch and a glibc as new as this machine's.
#
#   pack.sh DIR      then, as root on a machine with an NVIDIA GPU:  python3 DIR/suite.py
set -euo pipefail

(($# == 1)) || { echo "usage: pack.sh DIR" >&2; exit 2; }
out=$(realpath -m "$1")
cd "$(dirname "$0")/../.."
built=${CARGO_TARGET_DIR:-target}/release

cargo build --quiet --locked --release -p ration -p gpu-probe -p fake-cuda
install -D -s -t "$out" "$built/ration" "$built/gpu-probe"
install -D "$built/libfake_cuda.so" "$out/test-driver/libcuda.so.1"
ln -sf libcuda.so.1 "$out/test-driver/libnvidia-ml.so.1"
install -m 644 tests/hardware/*.py crates/gpu-probe/src/kernels.ptx "$out"
