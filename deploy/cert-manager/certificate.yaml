# A long-lived CA signs the serving certificate, so that a renewal needs no new CA bundle.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: kuota-self-signed
  namespace: kueue-system
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: kuota-ca
  namespace: kueue-system
spec:
  isCA: true
  commonName: kuota-ca
  duration: 87600h
  secretName: kuota-ca
  issuerRef:
    name: kuota-self-signed
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: kuota-ca
  namespace: kueue-system
spec:
  ca:
    secretName: kuota-ca
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: kuota
  namespace: kueue-system
spec:
  dnsNames:
    - kuota.kueue-system.svc
  secretName: kuota-certificate
  issuerRef:
    name: kuota-ca
