# Measures this host's NVIDIA GPUs. It needs the NVIDIA Container Toolkit.
#   docker compose -f compose.yaml -f deployments/compose/gpu.yaml up -d --wait
services:
  producer:
    extends: {file: deployments/compose/common.yaml, service: service}
    depends_on:
      secrets: {condition: service_completed_successfully}
    command: [producer, --spool-dir, /var/lib/gpuyard/spool]
    env_file: [{path: "${GPUYARD_SETTINGS:-./deployments/settings}/producer.env", required: false}]
    pid: host # NVML reports the host's process ids
    uts: host # the node is named after the host
    cgroup: host # and a process's cgroup names its container or job
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu, utility]}]
    volumes:
      - producer-secrets:/etc/gpuyard:ro
      - producer-spool:/var/lib/gpuyard
      - /etc/passwd:/etc/passwd:ro

volumes:
  producer-spool:
