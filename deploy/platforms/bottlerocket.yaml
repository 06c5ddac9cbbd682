# Chart values for Bottlerocket's NVIDIA variants. Turn its own device plugin off.
gpuInjection: cdi
agent:
  # Its runtime ignores NVIDIA_VISIBLE_DEVICES in an unprivileged container, and reads the list from these mounts.
  extraVolumes:
    - {name: all-gpus, hostPath: {path: /dev/null}}
  extraVolumeMounts:
    - {name: all-gpus, mountPath: /var/run/nvidia-container-devices/all, readOnly: true}
