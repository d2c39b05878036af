apiVersion: v2
name: fedbandit
description: A fedbandit server, its agents, or both
type: application
version: 0.3.0
appVersion: 0.3.0
