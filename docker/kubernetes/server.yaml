apiVersion: apps/v1
kind: Deployment
metadata:
  name: npuserve
spec:
  selector:
    matchLabels: {app: npuserve}
  template:
    metadata:
      labels: {app: npuserve}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8000"
    spec:
      # Or the Service would set NPUSERVE_PORT, to tcp://...
      enableServiceLinks: false
      automountServiceAccountToken: false
      # The pause before the signal, the drain, 5 s for the last errors, and some to spare.
      terminationGracePeriodSeconds: 45
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: npuserve
          image: npuserve:0.1.0
          args: [serve, /artifacts/chat, --served-model-name, chat, --drain-seconds, "30"]
          env:
            - name: NPUSERVE_API_KEY
              valueFrom:
                secretKeyRef: {name: npuserve, key: api-key}
          ports:
            - {name: http, containerPort: 8000}
          # Threads and the KV pool are sized to these limits.
          resources:
            limits: {cpu: "4", memory: 6Gi}
          startupProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 5
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 2
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /health, port: http}
            periodSeconds: 10
            timeoutSeconds: 5
          lifecycle:
            preStop:  # SIGTERM closes the port at once, so the Service must forget the pod first.
              exec: {command: [sleep, "5"]}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: artifacts, mountPath: /artifacts, readOnly: true}
            - {name: cache, mountPath: /cache}  # For a node whose CPU needs the programs rebuilt.
            - {name: uploads, mountPath: /tmp}
      volumes:
        - name: artifacts
          persistentVolumeClaim: {claimName: npuserve-artifacts, readOnly: true}
        - name: cache
          emptyDir: {}
        - name: uploads
          emptyDir: {}
---
apiVersion: v1
kind: Service
metadata:
  name: npuserve
spec:
  selector: {app: npuserve}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: npuserve
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: npuserve}
---
# It needs a custom metrics adapter, such as prometheus-adapter, that offers this gauge by pod.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: npuserve
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: npuserve}
  minReplicas: 2
  maxReplicas: 8
  metrics:
    - type: Pods
      pods:
        metric: {name: npuserve_num_requests_waiting}
        target: {type: AverageValue, averageValue: "4"}
  behavior:
    # An empty queue does not show how much room is left, so pods go one at a time.
    scaleDown:
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
