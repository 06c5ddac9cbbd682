# Chart values for GKE, which has no NVIDIA runtime. Give the node pool the label below, which turns GKE's own plugin off.
gpuInjection: devices
agent:
  privileged: true
  nodeSelector:
    gke-no-default-nvidia-gpu-device-plugin: "true"
  extraEnv:
    - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
  extraVolumes:
    - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia, type: Directory}}
  extraVolumeMounts:
    - {name: driver, mountPath: /usr/local/nvidia, readOnly: true}
