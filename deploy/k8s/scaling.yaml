# A slot for each build that waits or is under way. A builder has three slots, and one more for a
# long build. For each priority, a target has a queue of severe, of other and of long builds.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: builder
spec:
  scaleTargetRef: {name: builder}
  # Never none: builders declare the queues, and tell the API which targets there are.
  minReplicaCount: 1
  maxReplicaCount: 8
  pollingInterval: 15
  advanced:
    scalingModifiers:
      formula: (urgentsevere + urgent + normalsevere + normal) / 3 + urgentlong + normallong
      target: "1"
    horizontalPodAutoscalerConfig:
      behavior:
        scaleDown: {stabilizationWindowSeconds: 600}  # a new builder must copy the tree first
  triggers:
    - type: nats-jetstream
      name: urgentsevere
      metadata:
        natsServerMonitoringEndpoint: nats-nodes.livesmith.svc:8222
        account: LIVESMITH
        stream: LIVESMITH_WORK
        consumer: shared_builder_FINGERPRINT_urgent-severe
        lagThreshold: "1"
    - type: nats-jetstream
      name: urgent
      metadata:
        natsServerMonitoringEndpoint: nats-nodes.livesmith.svc:8222
        account: LIVESMITH
        stream: LIVESMITH_WORK
        consumer: shared_builder_FINGERPRINT_urgent
        lagThreshold: "1"
    - type: nats-jetstream
      name: urgentlong
      metadata:
        natsServerMonitoringEndpoint: nats-nodes.livesmith.svc:8222
        account: LIVESMITH
        stream: LIVESMITH_WORK
        consumer: shared_builder_FINGERPRINT_urgent-long
        lagThreshold: "1"
    - type: nats-jetstream
      name: normalsevere
      metadata:
        natsServerMonitoringEndpoint: nats-nodes.livesmith.svc:8222
        account: LIVESMITH
        stream: LIVESMITH_WORK
        consumer: shared_builder_FINGERPRINT_normal-severe
        lagThreshold: "1"
    - type: nats-jetstream
      name: normal
      metadata:
        natsServerMonitoringEndpoint: nats-nodes.livesmith.svc:8222
        account: LIVESMITH
        stream: LIVESMITH_WORK
        consumer: shared_builder_FINGERPRINT_normal
        lagThreshold: "1"
    - type: nats-jetstream
      name: normallong
      metadata:
        natsServerMonitoringEndpoint: nats-nodes.livesmith.svc:8222
        account: LIVESMITH
        stream: LIVESMITH_WORK
        consumer: shared_builder_FINGERPRINT_normal-long
        lagThreshold: "1"
