# inside.yaml for the overlays' containers, and the C library in place of the GPUs.
x-inside: &inside
  dns: [127.0.0.1]

services:
  producer:
    <<: *inside
    deploy: !reset null
    volumes: ["${NVML_DIR}:/nvml:ro"]
  nats-2: *inside
  nats-3: *inside
  router-2: *inside
  console-2: *inside
