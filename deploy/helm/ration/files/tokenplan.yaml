# Generated from crates/kube/src/token_plan by `RATION_WRITE_CRD=1 cargo test --workspace --test crd`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    helm.sh/resource-policy: keep
  name: tokenplans.ration.dev
spec:
  group: ration.dev
  names:
    kind: TokenPlan
    plural: tokenplans
    singular: tokenplan
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.tokens
      name: Tokens
      type: integer
    - jsonPath: .status.held
      name: Held
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="GoalsMet")].status
      name: Goals Met
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: State
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Meets latency goals within a team's total of tokens.
        properties:
          spec:
            description: >-
              Latency goals, and the total within which Ration sets the workloads' tokens and
              replicas.
            properties:
              dryRun:
                default: false
                description: Change nothing, and only say in the status and in Events what would be done.
                type: boolean
              tokens:
                description: The most that the pods of these workloads hold together.
                format: uint32
                maximum: 1000000000.0
                minimum: 1.0
                type: integer
              workloads:
                description: The workloads, all in the plan's namespace.
                items:
                  description: One workload's bounds and goal.
                  properties:
                    goal:
                      description: A latency to stay within. A workload with none is served last.
                      nullable: true
                      properties:
                        histogram:
                          description: >-
                            The name of a Prometheus histogram. Only its series with the plan's namespace
                            are read.
                          maxLength: 200
                          nullable: true
                          pattern: ^[a-zA-Z_:][a-zA-Z0-9_:]*$
                          type: string
                        labels:
                          additionalProperties:
                            maxLength: 256
                            type: string
                          description: Labels that the histogram's series must have.
                          maxProperties: 16
                          nullable: true
                          type: object
                          x-kubernetes-validations:
                          - message: a label's name is up to 100 letters, digits and _, as Prometheus has it
                            rule: self.all(name, name.matches('^[a-zA-Z_][a-zA-Z0-9_]{0,99}$'))
                        quantile:
                          description: The histogram's quantile. By default 0.95.
                          format: double
                          nullable: true
                          type: number
                          x-kubernetes-validations:
                          - message: a quantile is between 0 and 1, such as 0.95
                            rule: self > 0.0 && self < 1.0
                        query:
                          description: >-
                            PromQL that gives the latency as one number, if the cluster's operator allows
                            that.
                          maxLength: 2000
                          minLength: 1
                          nullable: true
                          type: string
                        target:
                          description: The latency to stay within, such as 300ms or 2s.
                          maxLength: 16
                          type: string
                          x-kubernetes-validations:
                          - message: a target is a time above zero with its unit, such as 300ms or 2s
                            rule: self.matches('^[0-9]{1,6}([.][0-9]{1,3})?(ms|s|m)$') && self.matches('[1-9]')
                        unit:
                          default: s
                          description: The unit of the histogram or the query.
                          enum:
                          - s
                          - ms
                          type: string
                      required:
                      - target
                      type: object
                      x-kubernetes-validations:
                      - message: give either histogram or query
                        rule: has(self.histogram) != has(self.query)
                      - message: labels and quantile go with histogram, and a query has its own
                        rule: "!has(self.query) || !has(self.labels) && !has(self.quantile)"
                    kind:
                      description: A KnativeService's pods are found by their label serving.knative.dev/service.
                      enum:
                      - Deployment
                      - StatefulSet
                      - KnativeService
                      type: string
                    name:
                      description: Its name.
                      maxLength: 253
                      pattern: ^[a-z0-9]([-a-z0-9.]*[a-z0-9])?$
                      type: string
                    podTokens:
                      description: The bounds of each pod's reservation.
                      properties:
                        max:
                          description: The most. Past it, pods are added.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 1.0
                          type: integer
                        min:
                          description: The least. Ask for this in the pods' manifest too.
                          format: uint32
                          maximum: 1000000.0
                          minimum: 1.0
                          type: integer
                      required:
                      - max
                      - min
                      type: object
                      x-kubernetes-validations:
                      - message: min is above max
                        rule: self.min <= self.max
                    replicas:
                      description: The bounds of the count. With none, the count is left alone.
                      nullable: true
                      properties:
                        max:
                          description: The most pods.
                          format: uint32
                          maximum: 100000.0
                          minimum: 1.0
                          type: integer
                        min:
                          default: 1
                          description: The fewest pods.
                          format: uint32
                          maximum: 100000.0
                          minimum: 1.0
                          type: integer
                      required:
                      - max
                      type: object
                      x-kubernetes-validations:
                      - message: min is above max
                        rule: self.min <= self.max
                    weight:
                      default: 1.0
                      description: Its part when the total is too small for every need.
                      format: double
                      type: number
                      x-kubernetes-validations:
                      - message: a weight is from 0.001 to 1000
                        rule: self >= 0.001 && self <= 1000.0
                  required:
                  - kind
                  - name
                  - podTokens
                  type: object
                  x-kubernetes-validations:
                  - message: Knative owns the count of its services, so leave replicas out
                    rule: self.kind != 'KnativeService' || !has(self.replicas)
                maxItems: 100
                minItems: 1
                type: array
                x-kubernetes-list-map-keys:
                - kind
                - name
                x-kubernetes-list-type: map
            required:
            - tokens
            - workloads
            type: object
            x-kubernetes-validations:
            - message: >-
                the guarantees, podTokens.min times replicas.min for each workload, add up to
                more than tokens
              rule: "self.workloads.map(w, w.podTokens.min * (has(w.replicas) ? w.replicas.min : 1)).sum() <= self.tokens"
          status:
            description: What the plan has done, and why.
            nullable: true
            properties:
              conditions:
                default: []
                description: Ready, GoalsMet and WithinTotal.
                items:
                  description: One fact about the plan.
                  properties:
                    lastTransitionTime:
                      description: Since when it has had this status.
                      type: string
                    message:
                      description: Why, in a sentence.
                      type: string
                    observedGeneration:
                      description: The generation of the spec that this is about.
                      format: int64
                      type: integer
                    reason:
                      description: Why, in one word.
                      type: string
                    status:
                      description: True, False or Unknown.
                      type: string
                    type:
                      description: Which fact.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - observedGeneration
                  - reason
                  - status
                  - type
                  type: object
                type: array
                x-kubernetes-list-map-keys:
                - type
                x-kubernetes-list-type: map
              held:
                default: 0
                description: The most that the plan's pods hold.
                format: int64
                type: integer
              ledger:
                additionalProperties:
                  description: The most that the plan has let a pod have.
                  properties:
                    revision:
                      description: Its agent's count of changes, once it has that.
                      format: int64
                      type: integer
                    tokens:
                      description: Its reservation.
                      format: double
                      type: number
                  required:
                  - revision
                  - tokens
                  type: object
                default: {}
                description: >-
                  By pod UID. It is written ahead of each raise, so that no new primary gives the
                  same tokens again.
                type: object
              observedGeneration:
                default: 0
                description: The generation of the spec that this is about.
                format: int64
                type: integer
              total:
                default: 0
                description: "The total in force: the plan's own, or less if a ResourceQuota leaves less."
                format: int64
                type: integer
              workloads:
                default: []
                description: In the order of the spec.
                items:
                  description: How one workload stands.
                  properties:
                    adding:
                      description: A change of its count that may be on its way.
                      nullable: true
                      properties:
                        replicas:
                          description: The count.
                          format: int64
                          type: integer
                        untilUnixSeconds:
                          description: By then the workload shows it, or never will.
                          format: int64
                          type: integer
                      required:
                      - replicas
                      - untilUnixSeconds
                      type: object
                    countReason:
                      description: LeftToHpa, LeftToKnative or ScalingOff, if its count is not the plan's to set.
                      nullable: true
                      type: string
                    kind:
                      description: Its kind.
                      enum:
                      - Deployment
                      - StatefulSet
                      - KnativeService
                      type: string
                    latencySeconds:
                      description: Its latency, to within 10%.
                      format: double
                      nullable: true
                      type: number
                    margin:
                      description: Its need over its demand. Misses raise it, and calm lowers it.
                      format: double
                      type: number
                    message:
                      description: The same in words, with anything else that its owner should know.
                      type: string
                    name:
                      description: Its name.
                      type: string
                    need:
                      description: Its demand times its margin, to within 10%.
                      format: double
                      nullable: true
                      type: number
                    pods:
                      description: The pods that it is to have.
                      format: int64
                      type: integer
                    reason:
                      description: How it stands, in one word.
                      type: string
                    share:
                      description: The tokens that it is to hold.
                      format: int64
                      type: integer
                  required:
                  - kind
                  - margin
                  - message
                  - name
                  - pods
                  - reason
                  - share
                  type: object
                type: array
            type: object
        required:
        - spec
        title: TokenPlan
        type: object
    served: true
    storage: true
    subresources:
      status: {}
