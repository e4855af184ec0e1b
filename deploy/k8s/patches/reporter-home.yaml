# The reporter's home and run folders show whether a restored log has lost anything, and hold the
# revocations to put back. So they outlast the pod, and one pod at a time has them.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: any
spec:
  strategy: {type: Recreate}
  template:
    spec:
      volumes:
        - name: home
          emptyDir: null
          persistentVolumeClaim: {claimName: reporter}
