# Two HTTP services under one total, and visitors who go from one to the other. See docs/plans.md.
resources: [services.yaml, plan.yaml, visitors.yaml]
configMapGenerator:
  - name: shop
    files: [service.py, visitors.py]
