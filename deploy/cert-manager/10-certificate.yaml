apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
internalCertManagement:
  enable: false
webhook:
  certDir: /etc/kuota/certificate
