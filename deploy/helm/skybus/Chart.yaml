apiVersion: v2
name: skybus
description: Run AI work on any compute, from SkyPilot task files
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"
