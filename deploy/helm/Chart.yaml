apiVersion: v2
name: fedbandit
description: A fedbandit server, its agents, or both
type: application
version: 0.1.0
appVersion: 0.1.0
