# For every pod that runs livesmith. Only the reporter's home needs to outlast its pod.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  template:
    spec:
      nodeSelector: {kubernetes.io/arch: amd64}
      containers:
        - name: main
          volumeMounts:
            - {name: home, mountPath: /var/lib/livesmith}
            - {name: cache, mountPath: /var/cache/livesmith}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: home, emptyDir: {}}
        - {name: cache, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
