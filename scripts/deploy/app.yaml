%YAML 1.2
---
application:
  title: OCT despeckling (research use only)
  version: 0.3.0
  inputFormats: ["file"]
  outputFormats: ["file"]

resources:
  cpu: 2
  memory: 4Gi
