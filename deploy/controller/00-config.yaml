# kuota runs on its defaults. Add settings here, or in an overlay.
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
