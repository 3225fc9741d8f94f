# The name of a container that is down is not looked up outside, and the C library stands in for the GPUs.
x-inside: &inside
  dns: [127.0.0.1]

services:
  producer:
    <<: *inside
    deploy: !reset null
    volumes: ["${NVML_DIR}:/nvml:ro"]
  nats: *inside
  nats-2: *inside
  nats-3: *inside
  recorder: *inside
  trends: *inside
  admission: *inside
  planner: *inside
  router: *inside
  router-2: *inside
  console: *inside
  console-2: *inside
  demo: *inside
  cli: *inside
