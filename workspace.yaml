load_from:
  - python_module:
      module_name: osm_pipeline.definitions
      location_name: osm_pipeline
