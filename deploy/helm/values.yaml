# Every secret is the name of a Secret that you create; the chart makes none, and has no default for any.

image:
  # Build deploy/Dockerfile, and push it to a registry of your own.
  name: ""
  # The same for its target `agent`, which is less than half the size. Left empty, agents run the image above.
  agentName: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The text of an experiment file: --set-file experiment=buttons.toml. The server creates it, and the agents join it.
experiment: ""

server:
  enabled: true
  # A Secret with the key `token`.
  adminTokenSecret: ""
  # A Secret with the key `url`, which holds postgresql://... Without it, the server keeps SQLite on a volume.
  databaseSecret: ""
  # More than one needs databaseSecret.
  replicas: 1
  # A Secret of the type kubernetes.io/tls, to serve HTTPS.
  tlsSecret: ""
  # A Secret with the key `url`, to which events are posted, and the key `secret`, which signs them.
  webhookSecret: ""
  serviceType: ClusterIP
  storage: {size: 1Gi, className: ""}
  # Further variables, such as FEDBANDIT_SYNC_RATE.
  env: {}
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

agents:
  # Each is named as its pod is, RELEASE-agent-0 and so on, and keeps its state on a volume of its own.
  replicas: 0
  # The site that they share, and count as. Left empty, it is the release's name.
  site: ""
  # The server's address, if it is not this release's.
  server: ""
  # A Secret with the key `token`: an enrolment token, which each agent exchanges for its own.
  tokenSecret: ""
  # A Secret with the key `ca.crt`, if the server's certificate is from a private authority.
  caSecret: ""
  # Whether agents serve decisions on port 8100. Otherwise they pull the experiment's [source].
  listen: true
  # A Secret with the key `token`, which applications show the agents.
  listenTokenSecret: ""
  # Before an upgrade or a roll-back to fewer `replicas`, and before an uninstall, the agents that will go get this long
  # for their open decisions to close. Set it to [reward] window, and give helm a longer --timeout.
  drainSeconds: 240
  storage: {size: 1Gi, className: ""}
  env: {}
  resources:
    requests: {cpu: 100m, memory: 192Mi}
    limits: {memory: 512Mi}
