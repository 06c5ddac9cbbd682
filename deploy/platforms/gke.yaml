# Chart values for GKE, which has no NVIDIA runtime. Give the node pool the label below, which turns GKE's own plugin off.
gpuInjection: devices
# Container-Optimized OS mounts /var noexec.
shimDir: /home/kubernetes/bin/ration
agent:
  privileged: true
  nodeSelector:
    gke-no-default-nvidia-gpu-device-plugin: "true"
  extraEnv:
    - {name: LD_LIBRARY_PATH, value: /usr/local/nvidia/lib64}
  # On a new node the agent waits for the driver's libraries, and sees device nodes that are made later.
  extraVolumes:
    - {name: driver, hostPath: {path: /home/kubernetes/bin/nvidia/lib64, type: Directory}}
    - {name: devices, hostPath: {path: /dev}}
  extraVolumeMounts:
    - {name: driver, mountPath: /usr/local/nvidia/lib64, readOnly: true}
    - {name: devices, mountPath: /dev}
