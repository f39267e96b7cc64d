# Gives ../sidecar the example server's code.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: weather-code
    files: [server.py]
