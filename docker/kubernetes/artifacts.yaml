# Compiles the model once, into a volume that every pod reads.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: npuserve-artifacts
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 10Gi
---
apiVersion: batch/v1
kind: Job
metadata:
  name: npuserve-compile
spec:
  backoffLimit: 2
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        fsGroup: 10001
      containers:
        - name: compile
          image: npuserve:0.1.0
          args: [compile, HuggingFaceTB/SmolLM2-360M-Instruct, --output, /artifacts/chat]
          resources:
            requests: {cpu: "1", memory: 4Gi}
          volumeMounts:
            - {name: artifacts, mountPath: /artifacts}
            - {name: cache, mountPath: /cache}
      volumes:
        - name: artifacts
          persistentVolumeClaim: {claimName: npuserve-artifacts}
        - name: cache
          emptyDir: {}
