apiVersion: apps/v1
kind: Deployment
metadata:
  name: kuota
  namespace: kueue-system
spec:
  template:
    spec:
      containers:
        - name: kuota
          volumeMounts:
            - name: certificate
              mountPath: /etc/kuota/certificate
      volumes:
        - name: certificate
          secret:
            secretName: kuota-certificate
