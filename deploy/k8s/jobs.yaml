# Each is safe to repeat. A finished one is removed, so the next `apply` runs it again.
apiVersion: batch/v1
kind: Job
metadata:
  name: provision
  labels: {livesmith/role: job}
spec:
  backoffLimit: 12
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {app: provision}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: livesmith
          args: [livesmith, provision, --replicas, "3"]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: ADMIN_PASSWORD}}
            - {name: LIVESMITH_NATS_URL, value: "tls://admin:$(PASSWORD)@nats:4222"}
          envFrom:
            - configMapRef: {name: settings}
          resources:
            requests: {cpu: 100m, memory: 256Mi, ephemeral-storage: 100Mi}
            limits: {cpu: 1, memory: 512Mi, ephemeral-storage: 100Mi}
---
# The only writer of the target volume.
apiVersion: batch/v1
kind: Job
metadata:
  name: prepare
  labels: {livesmith/role: job, livesmith/targets: write}
spec:
  backoffLimit: 12
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {app: prepare}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: livesmith-builder
          args: [livesmith, target, prepare, $(RELEASE), --measure-workloads]
          envFrom:
            - configMapRef: {name: settings}
            - configMapRef: {name: target}
          resources:
            requests: {cpu: 1, memory: 2Gi, ephemeral-storage: 8Gi}
            limits: {cpu: 4, memory: 4Gi, ephemeral-storage: 8Gi}
          volumeMounts:
            - {name: targets, mountPath: /var/cache/livesmith/targets}
      volumes:
        - name: targets
          persistentVolumeClaim: {claimName: targets}
---
# It fails and is tried again until the target is there.
apiVersion: batch/v1
kind: Job
metadata:
  name: index
  labels: {livesmith/role: job, livesmith/targets: read}
spec:
  backoffLimit: 12
  ttlSecondsAfterFinished: 600
  template:
    metadata:
      labels: {app: index}
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: livesmith-builder
          args: [livesmith, index, --kernel-version, $(RELEASE)]
          env:
            - name: PASSWORD
              valueFrom: {secretKeyRef: {name: passwords, key: ADVISOR_PASSWORD}}
            - {name: LIVESMITH_NATS_URL, value: "tls://advisor:$(PASSWORD)@nats:4222"}
            - {name: LIVESMITH_QDRANT_URL, value: "http://qdrant:6333"}
            - name: LIVESMITH_QDRANT_API_KEY
              valueFrom: {secretKeyRef: {name: passwords, key: QDRANT_PASSWORD}}
          envFrom:
            - configMapRef: {name: settings}
            - configMapRef: {name: target}
          resources:
            requests: {cpu: 500m, memory: 1Gi, ephemeral-storage: 4Gi}
            limits: {cpu: 2, memory: 4Gi, ephemeral-storage: 4Gi}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: targets
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 50Gi}
