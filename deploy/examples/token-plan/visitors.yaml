# Two calm minutes, for Prometheus to find the services. Then 50 requests a second to one and 2 to the other,
# changing places every three minutes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: visitors
spec:
  selector:
    matchLabels: {app: visitors}
  template:
    metadata:
      labels: {app: visitors}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: python:3-alpine
          command: [python3, /shop/visitors.py, --calm-for=120, --swap-every=180, "search:8080=50", "checkout:8080=2"]
          volumeMounts: [{name: shop, mountPath: /shop}]
      volumes: [{name: shop, configMap: {name: shop}}]
