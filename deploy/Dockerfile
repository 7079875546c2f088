# roost for amd64, arm64 and arm/v7. From the top of the repository:
#
#   docker build -f deploy/Dockerfile -t roost .
#
# BASE is Debian 13 or later, or any image that has Python 3.11 or later with venv.
# With wheels in deploy/wheels/, pip uses only those.
ARG BASE=debian:13-slim

FROM ${BASE} AS base
# NumPy has no wheel for arm/v7 and is slow to compile, so it, PyYAML and RE2 come from Debian.
RUN command -v python3 || ( \
      apt-get update \
      && apt-get install -y --no-install-recommends python3 python3-numpy python3-yaml python3-re2 \
      && rm -rf /var/lib/apt/lists/* )

FROM base AS build
# msgspec has no wheel for arm/v7 either, so it needs a compiler.
RUN python3 -c 'import ensurepip' 2>/dev/null || ( \
      apt-get update \
      && apt-get install -y --no-install-recommends \
        ca-certificates python3-venv python3-dev gcc libc6-dev )
COPY . /source
RUN python3 -m venv --system-site-packages /opt/roost \
    && if [ -d /source/deploy/wheels ]; then \
      export PIP_NO_INDEX=1 PIP_FIND_LINKS=/source/deploy/wheels; \
    fi \
    && /opt/roost/bin/pip install --no-cache-dir --disable-pip-version-check /source

FROM base
COPY --from=build /opt/roost /opt/roost
ENV PATH=/opt/roost/bin:$PATH
ENTRYPOINT ["roost"]
CMD ["--help"]
