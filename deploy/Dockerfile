# Build from the checkout's root: docker build --file deploy/Dockerfile --tag cleanlane .
FROM python:3.11-slim AS build
COPY . /source
RUN python -m venv /opt/cleanlane \
 && /opt/cleanlane/bin/pip install --no-cache-dir --constraint /source/constraints.txt '/source[avro,jsonschema,postgres,protobuf]'

FROM python:3.11-slim
RUN apt-get update && apt-get install -y --no-install-recommends libgomp1 && rm -rf /var/lib/apt/lists/*
COPY --from=build /opt/cleanlane /opt/cleanlane
ENV PATH=/opt/cleanlane/bin:$PATH
# Numba reads its cache only from a folder that it can write to. So the user owns the cache, and fills it.
ENV NUMBA_CACHE_DIR=/var/cache/cleanlane
# A new volume takes the owner of the folder that it is mounted on.
RUN useradd --create-home --uid 10001 cleanlane && install -d -o cleanlane /workspace /data /var/cache/cleanlane
USER 10001
RUN python -c 'from cleanlane.machine_code import load_for_lanes; load_for_lanes()'
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=60s \
  CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz', timeout=4)"]
# This needs CLEANLANE_TOKEN, or else --allow-anonymous.
CMD ["cleanlane", "serve", "/workspace", "--host", "0.0.0.0", "--port", "8000", "--data", "/data"]
