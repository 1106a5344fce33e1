# A KServe runtime for the Dockerfile's image, and a service that uses it. Push the image, and put its name below.
apiVersion: serving.kserve.io/v1alpha1
kind: ServingRuntime
metadata:
  name: megenginelite
spec:
  annotations:
    prometheus.kserve.io/port: "8080"
    prometheus.kserve.io/path: /metrics
  protocolVersions: [v2]
  supportedModelFormats:
    - name: onnx
      version: "1"
    - name: megengine
      version: "1"
      autoSelect: true
  containers:
    - name: kserve-container
      image: megenginelite:latest
      # A service's own `args` follow these. They name its file, which KServe has put under /mnt/models.
      args: ["--name={{.Name}}"]
      ports:
        - containerPort: 8080
      readinessProbe:
        httpGet: { path: /v2/health/ready, port: 8080 }
      livenessProbe:
        httpGet: { path: /v2/health/live, port: 8080 }
      securityContext:
        allowPrivilegeEscalation: false
        runAsNonRoot: true
      resources:
        requests: { cpu: "1", memory: 2Gi }
        # For a GPU, add `amd.com/gpu: 1` or `nvidia.com/gpu: 1`.
        limits: { cpu: "2", memory: 2Gi }
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: digits
spec:
  predictor:
    model:
      runtime: megenginelite
      protocolVersion: v2
      modelFormat:
        name: megengine
      storageUri: pvc://models/digits
      args: [/mnt/models/digits.mge, --batch=digits]
