load_from:
  - grpc_server: {host: osm-1, port: 4000, location_name: osm-1}
  - grpc_server: {host: osm-2, port: 4000, location_name: osm-2}
  - grpc_server: {host: osm-3, port: 4000, location_name: osm-3}
