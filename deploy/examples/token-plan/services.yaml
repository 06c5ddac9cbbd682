apiVersion: apps/v1
kind: Deployment
metadata:
  name: search
spec:
  selector:
    matchLabels: {app: search}
  template:
    metadata:
      labels: {app: search}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: python:3-alpine
          command: [python3, /shop/service.py]
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          resources:
            requests: {cpu: 200m}
            # The plan's podTokens.min.
            limits: {ration.dev/token: 20}
          volumeMounts: [{name: shop, mountPath: /shop}]
      volumes: [{name: shop, configMap: {name: shop}}]
---
apiVersion: v1
kind: Service
metadata:
  name: search
spec:
  selector: {app: search}
  ports: [{name: http, port: 8080}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: checkout
spec:
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: main
          image: python:3-alpine
          command: [python3, /shop/service.py]
          ports: [{name: http, containerPort: 8080}]
          readinessProbe: {tcpSocket: {port: http}, periodSeconds: 2}
          resources:
            requests: {cpu: 200m}
            # The plan's podTokens.min.
            limits: {ration.dev/token: 20}
          volumeMounts: [{name: shop, mountPath: /shop}]
      volumes: [{name: shop, configMap: {name: shop}}]
---
apiVersion: v1
kind: Service
metadata:
  name: checkout
spec:
  selector: {app: checkout}
  ports: [{name: http, port: 8080}]
