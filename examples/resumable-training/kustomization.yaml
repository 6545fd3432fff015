# kubectl apply -k examples/resumable-training
resources: [job.yaml]
configMapGenerator:
  - name: resumable-training
    files: [train.py]
    options: {disableNameSuffixHash: true}
