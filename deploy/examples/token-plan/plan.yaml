apiVersion: ration.dev/v1alpha1
kind: TokenPlan
metadata:
  name: shop
spec:
  tokens: 90
  workloads:
    - kind: Deployment
      name: search
      podTokens: {min: 20, max: 100}
      goal: {histogram: http_request_duration_seconds, labels: {app: search}, quantile: 0.95, target: 300ms}
    - kind: Deployment
      name: checkout
      podTokens: {min: 20, max: 100}
      goal: {histogram: http_request_duration_seconds, labels: {app: checkout}, quantile: 0.95, target: 300ms}
