#!/usr/bin/env bash
# Packs a built `ration` with its units, man pages and completions, as DIR/ration.tar.gz and
# DIR/ration.deb.
#
#   package.sh RATION DIR
set -euo pipefail
umask 022

(($# == 2)) || { echo "usage: package.sh RATION DIR" >&2; exit 2; }
ration=$(realpath "$1")
repository=$(realpath "$(dirname "$0")/..")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
usr=$root/usr
put() { install -D -m 644 "$1" "$2"; }

install -D -s -m 755 "$ration" "$usr/bin/ration"
install -D -m 644 -t "$usr/lib/systemd/system" "$repository"/systemd/*.service
put "$repository/systemd/ration.sysusers" "$usr/lib/sysusers.d/ration.conf"
put "$repository/deploy/profile.sh" "$usr/share/ration/profile.sh"
put "$repository/LICENSE" "$usr/share/doc/ration/copyright"
install -m 644 -t "$usr/share/doc/ration" "$repository"/docs/*.*
"$ration" completion bash | put /dev/stdin "$usr/share/bash-completion/completions/ration"
"$ration" completion fish | put /dev/stdin "$usr/share/fish/vendor_completions.d/ration.fish"
"$ration" completion zsh | put /dev/stdin "$usr/share/zsh/site-functions/_ration"
mkdir -p "$usr/share/man/man1" "$2"
"$ration" __man "$usr/share/man/man1"
gzip -9n "$usr"/share/man/man1/*
ln -s ration "$usr/bin/kubectl-ration"
tar -C "$root" --owner=0 --group=0 --transform 's/^usr/ration/S' -czf "$2/ration.tar.gz" usr

if ! hash dpkg-deb 2>/dev/null; then
  echo "package.sh: dpkg-deb is not installed, so there is no ration.deb" >&2
  exit
fi
mv "$usr/share/zsh/site-functions" "$usr/share/zsh/vendor-completions"
"$ration" config example | put /dev/stdin "$root/etc/ration/agent.toml"
install -D -m 755 -t "$root/DEBIAN" "$repository"/deploy/debian/*
put "$repository/deploy/profile.sh" "$root/etc/profile.d/ration.sh"
printf '%s\n' /etc/ration/agent.toml /etc/profile.d/ration.sh >"$root/DEBIAN/conffiles"
glibc=$(readelf --version-info "$ration" | grep -oP 'GLIBC_\K[0-9.]+' | sort -V | tail -n 1)
cat >"$root/DEBIAN/control" <<END
Package: ration
Version: $("$ration" --version | cut -d ' ' -f 2)
Architecture: $(dpkg --print-architecture)
Maintainer: The Ration project
Section: admin
Priority: optional
Installed-Size: $(du -sk "$root" | cut -f 1)
Depends: libc6 (>= $glibc), libgcc-s1
Description: one token budget per workload, moved between CPU and GPU
 The node agent, the cluster collector, the command line and the GPU shim.
END
dpkg-deb --root-owner-group -Zgzip -z6 --build "$root" "$2/ration.deb" >/dev/null
