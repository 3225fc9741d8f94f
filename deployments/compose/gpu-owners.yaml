# After gpu.yaml: lets the producer name containers, tie processes to grants and read the kernel's log.
# Docker's socket is as good as root on the host, so this is a choice of its own.
services:
  producer:
    user: "0:0"
    cap_add: [DAC_OVERRIDE, SYS_PTRACE, SYSLOG]
    security_opt: ["apparmor:unconfined"] # the default profile hides other processes' environments
    devices: ["/dev/kmsg:/dev/kmsg:r"]
    volumes: ["/var/run/docker.sock:/var/run/docker.sock:ro"]
