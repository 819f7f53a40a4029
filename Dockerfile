FROM python:3.13.7-slim

COPY . /src
RUN pip install --no-cache-dir --constraint /src/constraints.txt "/src[postgres,mcp]" \
    && useradd --create-home --uid 10001 headway \
    && install -d -o headway /workspace

USER 10001
WORKDIR /project
ENV HEADWAY_LOG_FORMAT=json HEADWAY_METRICS_ADDRESS=0.0.0.0:9464
HEALTHCHECK --interval=15s --start-period=30s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:9464/metrics', timeout=5)"]
CMD ["headway", "worker"]
