#!/usr/bin/env bash
# Installs the working tree as a user would, with `cargo install --git`, as PREFIX/bin/ration.
#
#   install-from-git.sh PREFIX
#
# It is a debug build that takes its dependencies from the workspace's, which must be there.
set -euo pipefail

(($# == 1)) || { echo "usage: install-from-git.sh PREFIX" >&2; exit 2; }
prefix=$(realpath "$1")
root=$(realpath "$(dirname "$0")/..")
build=$(cd "$root" && realpath -m "${CARGO_TARGET_DIR:-target}")
work=$build/install-from-git

rm -rf "$work"
trap 'rm -rf "$work"' EXIT

# The same files give the same commit at the same URL, so cargo keeps one checkout of them.
repository=$work/ration.git
snapshot() {
  GIT_AUTHOR_DATE='@0 +0000' GIT_COMMITTER_DATE='@0 +0000' git -C "$root" --git-dir "$repository" \
    --work-tree . -c user.name=snapshot -c user.email=snapshot@localhost "$@"
}
git init --quiet --bare --initial-branch main "$repository"
snapshot add --all
snapshot update-ref HEAD "$(snapshot commit-tree -m snapshot "$(snapshot write-tree)")"

# Cargo cannot tell this checkout's crates from the snapshot's. In the same directory it would install
# what it had built here, or replace the binary that tests are running. So it gets links to the
# dependencies alone. Fingerprints are written in place, and so are copied.
mkdir -p "$work/target/debug"
cp -al "$build"/debug/{build,deps} "$work/target/debug"
cp -a "$build/debug/.fingerprint" "$work/target/debug"
export CARGO_TARGET_DIR=$work/target CARGO_BUILD_BUILD_DIR=$work/target CARGO_INCREMENTAL=0
(cd "$root" && cargo clean --quiet --locked --workspace && cargo clean --quiet --locked --package scratch)

cd "$prefix"
cargo install --locked --debug --root "$prefix" --git "file://$repository" ration
