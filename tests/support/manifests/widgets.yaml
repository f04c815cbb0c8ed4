# A custom kind with two versions, and one object of it.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets, shortNames: [wd], categories: [all]}
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
        scale: {specReplicasPath: .spec.replicas, statusReplicasPath: .status.replicas, labelSelectorPath: .status.selector}
      selectableFields: [{jsonPath: .spec.colour}]
      additionalPrinterColumns:
        - {name: Colour, type: string, jsonPath: .spec.colour}
        - {name: Replicas, type: integer, jsonPath: .spec.replicas}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Tags, type: string, jsonPath: .spec.tags, priority: 1}
      schema:
        openAPIV3Schema:
          type: object
          description: A thing that an operator looks after.
          required: [spec]
          properties:
            spec:
              type: object
              required: [colour]
              properties:
                colour: {type: string, enum: [red, green, blue], description: What it looks like.}
                replicas: {type: integer, format: int32, minimum: 0, maximum: 9, default: 1}
                host: {type: string, pattern: "^[a-z.]+$", maxLength: 12}
                since: {type: string, format: date-time}
                share: {type: number, minimum: 0, exclusiveMinimum: true}
                note: {type: string, nullable: true}
                size: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
                tags: {type: array, maxItems: 3, x-kubernetes-list-type: set, items: {type: string}}
                args: {type: array, items: {type: string}}
                limits: {type: object, additionalProperties: {type: integer}}
                values: {type: object, x-kubernetes-preserve-unknown-fields: true}
                template: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
                ports:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [port, protocol]
                  items:
                    type: object
                    required: [port]
                    properties: {port: {type: integer}, protocol: {type: string, default: TCP}, name: {type: string}}
            status: {type: object, x-kubernetes-preserve-unknown-fields: true}
    - name: v1beta1
      served: true
      storage: false
      deprecated: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec: {type: object, properties: {colour: {type: string}, old: {type: string}}}
---
apiVersion: example.com/v1
kind: Widget
metadata: {name: first}
spec: {colour: red, tags: [a, b]}
