FROM python:3.11-slim

# pyosmium's wheel links to the system's expat.
RUN apt-get update && apt-get install -y --no-install-recommends libexpat1 && rm -rf /var/lib/apt/lists/*
RUN useradd --uid 1000 --create-home osm && install -d -o osm -g osm /data

COPY pyproject.toml constraints.txt README.md LICENSE NOTICE /src/
COPY osm_pipeline /src/osm_pipeline
RUN pip install --no-cache-dir -c /src/constraints.txt "/src[delta,postgis]"

USER 1000:1000
ENV OSM_PIPELINE_HOME=/data
VOLUME /data
EXPOSE 3001
HEALTHCHECK --start-period=1m CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 3001); c.request('GET', '/healthz'); raise SystemExit(c.getresponse().status != 200)"]
ENTRYPOINT ["osm-pipeline"]
CMD ["up", "--host", "0.0.0.0", "--map-port", "3001"]
