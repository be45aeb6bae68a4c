type: osm_pipeline.OsmPipelineComponent

attributes:
  name: andorra
  home: "{{ context.project_root }}/var/andorra"
  extract: https://download.geofabrik.de/europe/andorra-latest.osm.pbf
