apiVersion: v2
name: hexfleet
description: Coordinators, runners and NATS for loops of coding agents, with a pod for each attempt
type: application
version: 0.1.0
appVersion: "0.1.0"
# Sidecar containers are on by default from this version.
kubeVersion: ">=1.29.0-0"
