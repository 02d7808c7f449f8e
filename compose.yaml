# docs/running.md has the first steps.
x-agent: &agent
  restart: unless-stopped
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    TZ: ${TZ:-UTC}
  extra_hosts: ["host.docker.internal:host-gateway"] # For a proxy on this machine.
  logging: &rotated
    driver: local

services:
  pa:
    <<: *agent
    build: { context: ., target: pa }
    volumes: ["pa:/data"]
    networks: [bridge-ends]
    shm_size: 256m

  qqbot:
    <<: *agent
    profiles: [qq]
    build: { context: ., target: qqbot }
    volumes: ["qqbot:/data"]
    networks: [bridge-ends, onebot]

  napcat:
    profiles: [qq]
    image: mlikiowa/napcat-docker
    restart: unless-stopped
    environment: { NAPCAT_UID: "1000", NAPCAT_GID: "1000" }
    ports: ["127.0.0.1:6099:6099"] # Its WebUI, which controls the QQ account.
    volumes: ["napcat-config:/app/napcat/config", "napcat-login:/app/.config/QQ"]
    networks: [onebot]
    logging: *rotated

networks:
  bridge-ends:
  onebot:

volumes:
  pa:
  qqbot:
  napcat-config:
  napcat-login:
