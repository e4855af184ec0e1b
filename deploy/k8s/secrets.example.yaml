# The optional secrets, without values. kustomization.yaml leaves this file out: fill in a copy of
# those that you need, and keep it elsewhere. docs/cluster.md makes the required ones.
apiVersion: v1
kind: Secret
metadata: {name: resolver, namespace: livesmith}
stringData:
  LIVESMITH_NVD_API_KEY: ""
---
apiVersion: v1
kind: Secret
metadata: {name: advisor, namespace: livesmith}
stringData:
  LIVESMITH_MODEL_API_KEY: ""
---
apiVersion: v1
kind: Secret
metadata: {name: builder, namespace: livesmith}
stringData:
  LIVESMITH_SIGNING_KEY: /etc/livesmith/signing/key.pem
  LIVESMITH_SIGNING_CERTIFICATE: /etc/livesmith/signing/certificate.pem
  LIVESMITH_SIGNING_PASSWORD: ""
---
apiVersion: v1
kind: Secret
metadata: {name: signing, namespace: livesmith}
stringData:
  key.pem: ""
  certificate.pem: ""
---
apiVersion: v1
kind: Secret
metadata: {name: notify, namespace: livesmith}
stringData:
  LIVESMITH_NOTIFY_URLS: ""
---
apiVersion: v1
kind: Secret
metadata: {name: reporter, namespace: livesmith}
stringData:
  LIVESMITH_REPOSITORY_KEY: /etc/livesmith/repository/key.asc
  LIVESMITH_REPOSITORY_KEY_PASSWORD: ""
---
apiVersion: v1
kind: Secret
metadata: {name: repository, namespace: livesmith}
stringData:
  key.asc: ""
