apiVersion: apps/v1
kind: Deployment
metadata:
  name: "{name}"
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: "{name}"
  template:
    metadata:
      labels:
        app.kubernetes.io/name: "{name}"
    spec:
      automountServiceAccountToken: false
      # Walls of keys need a node with `pku`, and switched stacks Linux 6.12 or later.
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      securityContext:
        runAsNonRoot: true
        runAsUser: {user}
        runAsGroup: {user}
        fsGroup: {user}
      containers:
        - name: "{name}"
          image: {reference}
          resources:
            requests:
              memory: {mebibytes}Mi
            limits:
              memory: {mebibytes}Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
