#!/usr/bin/env bash
# A second node for cluster.sh's cluster, laid out as most are: Debian 13's kernel on cgroup v2, systemd as init and
# as the cgroup driver, and containerd with CDI. It runs under QEMU's software emulation, and ends with the cluster.
#
#   node.sh install           download its packages, as the first `up` would
#   node.sh up IMAGE.tar...   boot it with these images and the cluster's own; it joins as vm-node, with a taint `vm`
#   node.sh exec SCRIPT       run a shell script on it, and print its output
#   node.sh reboot            reset it, as a power cut would
#   node.sh down              switch it off
#
# CLUSTER_DIR and CLUSTER_TOOLS are cluster.sh's. NODE_FILES names a directory to copy in at the same path.
set -euo pipefail

self=$(realpath "$0")
cluster=$(dirname "$self")/cluster.sh
dir=$(realpath -m "${CLUSTER_DIR:-${TMPDIR:-/tmp}/ration-cluster}")
tools=$(realpath -m "${CLUSTER_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/ration/cluster}")
state=$dir/state root=$dir/state/node-root base=$tools/node
gateway=10.244.128.1 address=10.244.128.2 pod_cidr=10.244.1.0/24

install_tools() (
  [[ -e $base/complete ]] && exit
  rm -rf "$base"
  mkdir -p "$base"/{apt/{lists,archives}/partial,root/usr/{bin,sbin,lib,lib64}}
  cd "$base"
  echo 'deb http://deb.debian.org/debian trixie main' >apt/sources.list
  from=(-qq -o APT::Sandbox::User=root -o "Dir::Etc::SourceList=$PWD/apt/sources.list" -o Dir::Etc::SourceParts=/dev/null
    -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::Cache=$PWD/apt" -o Dir::State::status=/dev/null)
  apt-get "${from[@]}" update
  apt-get "${from[@]}" install -y --download-only --no-install-recommends systemd containerd runc mount kmod liblzma5 busybox-static
  kernel=$(apt-cache "${from[@]}" depends linux-image-cloud-amd64 | grep -oP 'Depends: \Klinux-image\S+')
  (cd apt && apt-get "${from[@]}" download "$kernel")
  ln -s usr/{bin,sbin,lib,lib64} root
  for deb in apt/archives/*.deb apt/*.deb; do dpkg -x "$deb" root; done
  mv root/boot/vmlinuz-* vmlinuz
  rm -r apt root/usr/share/{doc,man,locale}
  chroot root depmod "${kernel#linux-image-}"
  for applet in $(root/bin/busybox --list); do [[ -e root/bin/$applet || -e root/sbin/$applet ]] || ln -s busybox "root/bin/$applet"; done
  touch complete
)

unit() { # NAME AFTER LINE...
  printf '%s\n' '[Unit]' DefaultDependencies=no "After=$2" '[Service]' StandardOutput=tty TTYPath=/dev/ttyS0 "${@:3}" \
    >"$root/etc/systemd/system/$1.service"
}

configure() {
  local file always=(Restart=always RestartSec=1)
  mkdir -p "$root"/{dev,proc,run,sys,tmp,usr/lib/cni,etc/{cni/net.d,containerd,systemd/system},var/{lib,log}} "$root$state/pki"
  ln -s ../run "$root/var/run"
  echo 'root:x:0:0::/:/bin/sh' >"$root/etc/passwd"
  echo 'root:x:0:' >"$root/etc/group"
  echo 'ID=debian' >"$root/etc/os-release"
  echo vm-node >"$root/etc/hostname"
  echo 0123456789abcdef0123456789abcdef >"$root/etc/machine-id"
  touch "$root/etc/resolv.conf" "$root/etc/hosts"
  cp "$tools/k8s/bin/kubelet" "$root/usr/bin"
  for file in ptp host-local loopback; do cp "$tools/k8s/lib/cni/$file" "$root/usr/lib/cni"; done
  "$cluster" certify vm-node "$address"
  cp "$state"/pki/{ca.crt,vm-node.*} "$root$state/pki"
  [[ -z ${NODE_FILES-} ]] || cp -a --parents "$NODE_FILES" "$root"

  cat >"$root/etc/cni/net.d/10-test.conflist" <<END
{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "ptp",
  "ipam": {"type": "host-local", "subnet": "$pod_cidr", "dataDir": "/run/cni", "routes": [{"dst": "0.0.0.0/0"}]}}]}
END
  cat >"$root/etc/containerd/config.toml" <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "localhost/pause:test"
enable_cdi = true
containerd.runtimes.runc = { runtime_type = "io.containerd.runc.v2", options = { SystemdCgroup = true } }
END
  cat >"$root/etc/kubelet.yaml" <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: "$state/pki/ca.crt"}}
tlsCertFile: "$state/pki/vm-node.crt"
tlsPrivateKeyFile: "$state/pki/vm-node.key"
cgroupDriver: systemd
featureGates: {DRAConsumableCapacity: true}
makeIPTablesUtilChains: false
resolvConf: ""
registerWithTaints: [{key: vm, effect: NoSchedule}]
evictionHard: {memory.available: 100Mi}
END
  # Services are reached through the first node's kube-proxy.
  unit network '' Type=oneshot RemainAfterExit=yes 'ExecStart=/sbin/modprobe -a virtio_net overlay veth' \
    "ExecStart=/bin/sh -ec 'ip address add $address/24 dev eth0; ip link set eth0 up; ip route add default via $gateway'"
  unit shell network.service "${always[@]}" KillMode=process 'ExecStart=/bin/nc -ll -p 23 -e /bin/sh'
  unit containerd network.service "${always[@]}" Type=notify Delegate=yes KillMode=process ExecStart=/usr/bin/containerd
  unit kubelet containerd.service "${always[@]}" \
    "ExecStart=/usr/bin/kubelet --kubeconfig $state/pki/vm-node.conf --config /etc/kubelet.yaml --node-ip $address"
  printf '[Unit]\nWants=network.service shell.service containerd.service kubelet.service\n' >"$root/etc/systemd/system/node.target"
}

# Runs in the cluster's namespaces. Images are unpacked here, since emulation takes minutes over that.
boot() {
  local image socket=$state/node-containerd.sock
  printf 'version = 2\ndisabled_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.internal.v1.opt"]\n' >"$state/node-containerd.toml"
  containerd --config "$state/node-containerd.toml" --root "$root/var/lib/containerd" --state /run/node-containerd \
    --address "$socket" 2>>"$dir/logs/init.log" &
  until [[ -S $socket ]]; do sleep 0.1; done
  for image in "$state"/{pause,busybox}.tar "$@"; do ctr --address "$socket" images import "$image" >/dev/null; done
  kill $! && wait
  mke2fs -q -t ext4 -d "$root" "$state/node-disk" 4G >/dev/null
  rm -rf "$root"

  ip tuntap add vm0 mode tap
  ip address add "$gateway/24" dev vm0
  ip link set vm0 up
  ip route add "$pod_cidr" via "$address"
  echo 1 >/proc/sys/net/ipv4/ip_forward
  # With much less than a core the node misses kubelet's deadlines, so it goes before the host's other work.
  # cgroup2-vm.sh gives the reasons for the CPU and the kernel's options. This kernel reads NVMe with no module.
  setsid -f nice -n -10 qemu-system-x86_64 -accel tcg -cpu qemu64 -m 2048 -nodefaults -display none -serial "file:$dir/logs/node.log" \
    -monitor tcp:127.0.0.1:4444,server,nowait \
    -drive "file=$state/node-disk,format=raw,if=none,id=disk,cache=unsafe" -device nvme,drive=disk,serial=0 \
    -netdev tap,id=net,ifname=vm0,script=no,downscript=no -device virtio-net-pci,netdev=net,romfile= -kernel "$base/vmlinuz" \
    -append 'console=ttyS0 quiet root=/dev/nvme0n1 rootwait rw init=/lib/systemd/systemd systemd.unit=node.target mitigations=off no_timer_check norandmaps init_on_alloc=0' \
    </dev/null >>"$dir/logs/init.log" 2>&1
}

up() {
  install_tools
  cp -a "$base/root" "$root"
  configure 2>>"$dir/logs/init.log"
  "$cluster" exec bash "$self" _boot "$@"
}

on_node() { printf '{ %s\n} 2>&1 </dev/null; exit\n' "$1" | "$cluster" exec "$base/root/bin/busybox" nc -w 60 "$address" 23; }
monitor() { echo "$1" | "$cluster" exec "$base/root/bin/busybox" nc 127.0.0.1 4444 >/dev/null; }

export CLUSTER_DIR=$dir CLUSTER_TOOLS=$tools
case ${1-}:$# in
  install:1) install_tools ;;
  up:*) up "${@:2}" ;;
  exec:2) on_node "$2" ;;
  reboot:1) on_node sync && monitor system_reset ;;
  down:1) monitor quit ;;
  _boot:*) boot "${@:2}" ;;
  *) sed -n '2,/^set /s/^# \?//p' "$self" >&2; exit 2 ;;
esac
