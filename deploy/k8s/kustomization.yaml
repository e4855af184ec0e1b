# See docs/cluster.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: livesmith

# Add a newName to each, with the place that you pushed it to. For an Anolis target, the
# builder is the image of Dockerfile.builder.
images:
  - {name: livesmith, newTag: 0.2.0}
  - {name: livesmith-builder, newTag: 0.2.0}

configMapGenerator:
  - name: target  # as `livesmith target list` prints them
    literals:
      - RELEASE=6.1.0-47-cloud-amd64
      - FINGERPRINT=6e18e1265e6460cb
  - name: settings  # for every service and job
    literals:
      - LIVESMITH_HOME=/var/lib/livesmith
      - LIVESMITH_CACHE=/var/cache/livesmith
      - LIVESMITH_EMBEDDINGS=off
  - name: nats
    files: [nats/cluster.conf, nats/users.conf]

resources:
  - namespace.yaml
  - nats/nats.yaml
  - qdrant.yaml
  - jobs.yaml
  - services.yaml
  - scaling.yaml
  - network.yaml

patches:
  - path: patches/confined.yaml
    target: {kind: Deployment|StatefulSet|Job}
  - path: patches/folders.yaml
    target: {labelSelector: livesmith/role}
  - path: patches/reporter-home.yaml
    target: {kind: Deployment, name: reporter}
  - path: patches/authority.yaml
    target: {labelSelector: livesmith/role}
  - path: patches/served.yaml
    target: {labelSelector: livesmith/role=service}
  - path: patches/tools.yaml
    target: {labelSelector: livesmith/targets}
  - path: patches/targets.yaml
    target: {labelSelector: livesmith/targets=read}

replacements:
  - source: {kind: ConfigMap, name: target, fieldPath: data.FINGERPRINT}
    targets:
      - select: {kind: ScaledObject}
        fieldPaths: [spec.triggers.*.metadata.consumer]
        options: {delimiter: _, index: 2}
  - source: {kind: Deployment, name: builder, fieldPath: spec.template.spec.containers.0.image}
    targets:
      - select: {kind: Deployment, name: builder}
        fieldPaths: ["spec.template.spec.containers.0.env.[name=LIVESMITH_IMAGE].value"]
