# Chart values for NVIDIA's GPU Operator. The agent runs only on nodes with GPUs, which alone have the class.
agent:
  runtimeClassName: nvidia
  nodeSelector:
    # From 26.7, nvidia.com/gpu.deploy.client in its place has the Operator stop the agent for a driver's upgrade.
    nvidia.com/gpu.present: "true"
