# For every pod that runs livesmith: who signed NATS's certificate. Only the nodes get its key.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      containers:
        - name: main
          env:
            - name: LIVESMITH_NATS_CA
              valueFrom: {secretKeyRef: {name: nats-tls, key: ca.crt}}
