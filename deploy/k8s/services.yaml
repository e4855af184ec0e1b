# patches/ adds what they share: the user, the probes, the folders and the target volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: resolver
  labels: {livesmith/role: service}
spec:
  replicas: 1
  selector:
    matchLabels: {app: resolver}
  template:
    metadata:
      labels: {app: resolver}
    spec:
      containers:
        - name: main
          image: livesmith
          args: [livesmith, serve, resolver]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: RESOLVER_PASSWORD}}
            - {name: LIVESMITH_NATS_URL, value: "tls://resolver:$(PASSWORD)@nats:4222"}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: resolver, optional: true}
          resources:
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 2Gi}
            limits: {cpu: 1, memory: 1Gi, ephemeral-storage: 2Gi}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: patcher
  labels: {livesmith/role: service, livesmith/targets: read}
spec:
  replicas: 1
  selector:
    matchLabels: {app: patcher}
  template:
    metadata:
      labels: {app: patcher}
    spec:
      containers:
        - name: main
          image: livesmith-builder
          args: [livesmith, serve, patcher]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: PATCHER_PASSWORD}}
            - {name: LIVESMITH_NATS_URL, value: "tls://patcher:$(PASSWORD)@nats:4222"}
          envFrom:
            - configMapRef: {name: settings}
          resources:
            requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 2Gi}
            limits: {cpu: 2, memory: 2Gi, ephemeral-storage: 2Gi}
---
# It has no `replicas`: scaling.yaml decides.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: builder
  labels: {livesmith/role: service, livesmith/targets: read}
spec:
  selector:
    matchLabels: {app: builder}
  template:
    metadata:
      labels: {app: builder}
    spec:
      containers:
        - name: main
          image: livesmith-builder
          args: [livesmith, serve, builder]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: BUILDER_PASSWORD}}
            - {name: LIVESMITH_NATS_URL, value: "tls://builder:$(PASSWORD)@nats:4222"}
            - {name: LIVESMITH_BUILD_SLOTS, value: "3"}  # the formula in scaling.yaml counts on it
            - {name: LIVESMITH_IMAGE, value: set by kustomization.yaml}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: builder, optional: true}
          resources:
            requests: {cpu: 2, memory: 4Gi, ephemeral-storage: 20Gi}
            limits: {cpu: 4, memory: 8Gi, ephemeral-storage: 20Gi}
          volumeMounts:
            - {name: signing, mountPath: /etc/livesmith/signing, readOnly: true}
      volumes:
        - name: signing
          secret: {secretName: signing, optional: true, defaultMode: 0440}
---
# A device plugin hands it /dev/kvm, so it needs no privilege.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: verifier
  labels: {livesmith/role: service, livesmith/targets: read}
spec:
  replicas: 2
  selector:
    matchLabels: {app: verifier}
  template:
    metadata:
      labels: {app: verifier}
    spec:
      containers:
        - name: main
          image: livesmith-builder
          args: [livesmith, serve, verifier]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: VERIFIER_PASSWORD}}
            - {name: LIVESMITH_NATS_URL, value: "tls://verifier:$(PASSWORD)@nats:4222"}
          envFrom:
            - configMapRef: {name: settings}
          resources:
            requests: {cpu: 1, memory: 2Gi, ephemeral-storage: 8Gi}
            limits: {cpu: 2, memory: 8Gi, ephemeral-storage: 8Gi, devices.kubevirt.io/kvm: 1}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: advisor
  labels: {livesmith/role: service}
spec:
  replicas: 1
  selector:
    matchLabels: {app: advisor}
  template:
    metadata:
      labels: {app: advisor}
    spec:
      containers:
        - name: main
          image: livesmith
          args: [livesmith, serve, advisor]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: ADVISOR_PASSWORD}}
            - {name: LIVESMITH_NATS_URL, value: "tls://advisor:$(PASSWORD)@nats:4222"}
            - {name: LIVESMITH_QDRANT_URL, value: "http://qdrant:6333"}
            - name: LIVESMITH_QDRANT_API_KEY
              valueFrom: {secretKeyRef: {name: passwords, key: QDRANT_PASSWORD}}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: advisor, optional: true}
          resources:
            requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 2Gi}
            limits: {cpu: 2, memory: 2Gi, ephemeral-storage: 2Gi}
---
# Its run folders are derived from the log, so they need no lasting volume.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reporter
  labels: {livesmith/role: service}
spec:
  replicas: 1
  selector:
    matchLabels: {app: reporter}
  template:
    metadata:
      labels: {app: reporter}
    spec:
      containers:
        - name: main
          image: livesmith
          args: [livesmith, serve, reporter, --listen, "0.0.0.0:8471", --wait-for-recovery, --workdir, /var/lib/livesmith/runs]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: REPORTER_PASSWORD}}
            - {name: LIVESMITH_NATS_URL, value: "tls://reporter:$(PASSWORD)@nats:4222"}
            - {name: LIVESMITH_API_TOKENS_FILE, value: /etc/livesmith/tokens/tokens}
          envFrom:
            - configMapRef: {name: settings}
            - secretRef: {name: notify, optional: true}
            - secretRef: {name: reporter, optional: true}
          resources:
            requests: {cpu: 250m, memory: 512Mi, ephemeral-storage: 1Gi}
            limits: {cpu: 2, memory: 1Gi, ephemeral-storage: 1Gi}
          ports:
            - {name: http, containerPort: 8471}
          volumeMounts:
            - {name: tokens, mountPath: /etc/livesmith/tokens, readOnly: true}
            - {name: repository, mountPath: /etc/livesmith/repository, readOnly: true}
      volumes:
        - name: tokens
          secret: {secretName: tokens, defaultMode: 0440}
        - name: repository
          secret: {secretName: repository, optional: true, defaultMode: 0440}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: reporter
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: reporter
spec:
  selector: {app: reporter}
  ports:
    - {name: http, port: 8471, targetPort: http}
