# A pod with 3,000 MiB of one GPU. The chart needs dra.enabled for this.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: small-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly:
            deviceClassName: gpu.ration.dev
            capacity: {requests: {memory: 3000Mi}}
---
apiVersion: v1
kind: Pod
metadata:
  name: claiming
spec:
  restartPolicy: Never
  resourceClaims: [{name: gpu, resourceClaimTemplateName: small-gpu}]
  containers:
    - name: main
      image: docker.io/library/debian:bookworm-slim
      command: [nvidia-smi]
      resources:
        claims: [{name: gpu}]
        requests: {cpu: 100m}
        limits: {ration.dev/token: 100}
