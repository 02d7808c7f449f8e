# Lets the sandboxes of the shell and of Chromium make their namespaces, at the price of Docker's
# own filters. docs/running.md weighs it. To use it, copy it to compose.override.yaml.
services:
  pa:
    security_opt: [seccomp=unconfined, apparmor=unconfined, systempaths=unconfined]
