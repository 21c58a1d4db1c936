# Set the image and the broker. The model is read from a volume claim, offnominal-models, and credentials
# from a Secret, offnominal-kafka, whose keys are variables such as OFFNOMINAL_SASL_PASSWORD.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: offnominal
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: offnominal}
  template:
    metadata:
      labels: {app.kubernetes.io/name: offnominal}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "9464"}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 40
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: offnominal
          image: offnominal:0.4.0
          env:
            - {name: OFFNOMINAL_BROKER, value: "kafka:9092"}
            - {name: OFFNOMINAL_MODEL, value: /etc/offnominal/model}
            - {name: OFFNOMINAL_HTTP_HOST, value: 0.0.0.0}
            - {name: OFFNOMINAL_LOG_FORMAT, value: json}
          envFrom:
            - secretRef: {name: offnominal-kafka, optional: true}
          ports:
            - {name: metrics, containerPort: 9464}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 5
            failureThreshold: 24
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources:
            requests: {cpu: 500m, memory: 1Gi}
            limits: {cpu: "2", memory: 3Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: models, mountPath: /etc/offnominal, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: models
          persistentVolumeClaim: {claimName: offnominal-models, readOnly: true}
        - name: tmp
          emptyDir: {}
---
# A headless Service, so that Prometheus discovers every worker by DNS, including those that are not ready.
apiVersion: v1
kind: Service
metadata:
  name: offnominal
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: {app.kubernetes.io/name: offnominal}
  ports:
    - {name: metrics, port: 9464}
