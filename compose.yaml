# EXTRACT=https://download.geofabrik.de/europe/monaco-latest.osm.pbf docker compose up
services:
  osm-pipeline:
    build: .
    # It loads EXTRACT only if the volume has no store. Dagster's UI has no login, so it stays in the container.
    command: up ${EXTRACT:-} --host 0.0.0.0 --map-port 3001
    ports:
      - 127.0.0.1:3001:3001 # the map, which only reads. Remove "127.0.0.1:" to let other machines in.
    volumes:
      - home:/data
    init: true # reaps the processes that a crashed run leaves
    restart: unless-stopped
    stop_grace_period: 1m # a run gets 10 seconds to finish, and Dagster then needs time to stop

volumes:
  home:
