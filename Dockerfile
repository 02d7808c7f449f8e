# `--target qqbot` is the group bot alone. The default adds what the agent needs.
FROM python:3.13-slim AS qqbot
ENV LANG=C.UTF-8 PYTHONUNBUFFERED=1 HOME=/data PA_HOME=/data/pa QQBOT_HOME=/data/qqbot
RUN --mount=type=bind,target=/source pip install --no-cache-dir "/source[mcp]"
RUN useradd --uid 1000 --home-dir /data --no-create-home agent \
    && install --directory --owner agent --mode 700 /data
USER agent
WORKDIR /data
VOLUME /data
ENTRYPOINT ["qqbot"]
CMD ["run"]

FROM qqbot AS pa
USER root
RUN apt-get update \
    && apt-get install --yes --no-install-recommends bubblewrap chromium fonts-noto-cjk git openssh-client \
    && rm -rf /var/lib/apt/lists/*
USER agent
ENTRYPOINT ["pa"]
CMD ["run"]
