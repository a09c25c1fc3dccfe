# docker build -f deploy/docker/Dockerfile -t tsmend .
# For an NVIDIA GPU, add --build-arg DEVICE=gpu. That brings over 4 GB of CUDA libraries.
FROM python:3.15-slim AS build
RUN python -m venv /opt/tsmend
COPY constraints.txt /source/
ARG DEVICE=cpu
RUN case "$DEVICE" in \
    cpu) /opt/tsmend/bin/pip install --no-cache-dir -c /source/constraints.txt --no-deps torch \
        --index-url https://download.pytorch.org/whl/cpu ;; \
    gpu) ;; \
    *) echo "DEVICE must be cpu or gpu" >&2; exit 1 ;; \
    esac
COPY . /source
RUN /opt/tsmend/bin/pip install --no-cache-dir -c /source/constraints.txt '/source[all]'

FROM python:3.15-slim
RUN useradd --uid 10001 --user-group --create-home --home-dir /var/lib/tsmend tsmend
COPY --from=build /opt/tsmend /opt/tsmend
# Inside a container, loopback would hide the metrics from Prometheus. Publish the port only where it is wanted.
ENV PATH=/opt/tsmend/bin:$PATH \
    NUMBA_CACHE_DIR=/var/lib/tsmend/numba \
    TSMEND_STATE_DIR=/var/lib/tsmend/state \
    TSMEND_METRICS_HOST=0.0.0.0 \
    TSMEND_METRICS_PORT=9464
USER 10001
VOLUME /var/lib/tsmend
EXPOSE 9464
HEALTHCHECK --start-period=10m CMD python -c \
    "import urllib.request; urllib.request.urlopen('http://127.0.0.1:$TSMEND_METRICS_PORT/healthz')"
ENTRYPOINT ["tsmend"]
CMD ["serve"]
