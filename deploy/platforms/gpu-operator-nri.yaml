# Chart values for the GPU Operator in NRI mode, which has no runtime class. Install Ration in the Operator's
# namespace, or add Ration's to the toolkit's NRI_MANAGEMENT_CDI_DEVICE_NAMESPACES.
agent:
  podAnnotations:
    nvidia.cdi.k8s.io/container.agent: management.nvidia.com/gpu=all
  nodeSelector:
    # From 26.7, nvidia.com/gpu.deploy.client in its place has the Operator stop the agent for a driver's upgrade.
    nvidia.com/gpu.present: "true"
