type: osm_pipeline.OsmPipelineComponent

attributes:
  name: monaco
  home: "{{ context.project_root }}/var/monaco"
  extract: https://download.geofabrik.de/europe/monaco-latest.osm.pbf
