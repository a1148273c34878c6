{{/* deploy/nats.conf and deploy/nats-cluster.conf in one, with the passwords left to variables. */}}
{{- define "hexfleet.natsConfig" -}}
{{- $nodes := int .Values.nats.replicas -}}
{{- $megabytes := .Values.nats.storage.size | trimSuffix "Gi" | atoi | mul 1024 -}}
server_name: $NATS_NAME
port: 4222
http_port: 8222

jetstream {
  store_dir: "/var/lib/nats"
  # Otherwise a power cut can lose writes that were acknowledged.
  sync_interval: always
  # Below the volume's size, and well above max_file. A cluster that reaches it stops altogether.
  max_file_store: {{ div (mul $megabytes 3) 4 }}MB
}

# A coordinator that is frozen or cut off gets its share of requests until NATS gives up on it.
ping_interval: 1s
ping_max: 3

system_account: system
accounts {
  system {
    exports: [{ service: "$SYS.REQ.SERVER.PING.VARZ", response_type: stream, accounts: [hexfleet] }]
  }
  hexfleet {
    # Half of each volume. It counts every copy.
    jetstream: { max_file: {{ div (mul $megabytes $nodes) 2 }}MB }
    # Lets a coordinator check that every node flushes.
    imports: [{ service: { account: system, subject: "$SYS.REQ.SERVER.PING.VARZ" }, to: hexfleet.nats.settings }]
    users: [
      { user: coordinator, password: $NATS_COORDINATOR_PASSWORD }
      {
        user: runner
        password: $NATS_RUNNER_PASSWORD
        permissions: {
          publish: ["hexfleet.runner.runner.poll", "hexfleet.runner.runner.output", "hexfleet.runner.runner.report"]
          subscribe: "hexfleet.inbox.runner.>"
        }
      }
    ]
  }
}
{{- if gt $nodes 1 }}

cluster {
  name: hexfleet
  port: 6222
  # Clients come through the Service. A pod's own address does not outlast it.
  no_advertise: true
  authorization { user: route, password: $NATS_ROUTE_PASSWORD }
  routes: $NATS_ROUTES
}
{{- end }}
{{- end -}}
