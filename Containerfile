ARG BASE=python:3.12-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml README.md LICENSE ./
COPY src src
RUN python3 -m venv /opt/kuota && /opt/kuota/bin/pip install --no-cache-dir . && chmod -R a+rX /opt/kuota

FROM ${BASE}
COPY --from=build /opt/kuota /opt/kuota
# Nothing is written outside /tmp, and no user name is looked up, so any UID works on a read-only root.
ENV HOME=/tmp PYTHONDONTWRITEBYTECODE=1 PYTHONUNBUFFERED=1
USER 65532:0
ENTRYPOINT ["/opt/kuota/bin/kuota"]
CMD ["--help"]
