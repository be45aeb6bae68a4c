// The map: our tiles, with the current view's shapes over them.

export const ROOT = new URL("..", import.meta.url).href;
const OVERLAY = "overlay";
const REGION = "region";
const NOTHING = { type: "FeatureCollection", features: [] };
const REACH_PX = 5;
const CONTROLS_PX = 56;
const MAX_LATITUDE = 85;

// Fetched rather than imported, as that is the one way to have a worker's hash checked.
async function checkedUrl({ url, integrity }) {
  const response = await fetch(url, { integrity });
  if (!response.ok) throw new Error(`${url} answered ${response.status}`);
  return URL.createObjectURL(new Blob([await response.arrayBuffer()], { type: "text/javascript" }));
}

async function loadMapLibre() {
  const { script, worker, style } = JSON.parse(document.getElementById("maplibre-sources").textContent);
  const link = document.createElement("link");
  Object.assign(link, { rel: "stylesheet", crossOrigin: "anonymous", integrity: style.integrity, href: style.url });
  const styled = new Promise((resolve, reject) => Object.assign(link, { onload: resolve, onerror: reject }));
  document.head.prepend(link);
  const [scriptUrl, workerUrl] = await Promise.all([checkedUrl(script), checkedUrl(worker), styled]);
  const maplibre = await import(scriptUrl);
  maplibre.setWorkerUrl(workerUrl);
  return maplibre;
}

const legend = () => [...document.querySelectorAll("#legend li")];

function overlayLayers() {
  const css = getComputedStyle(document.documentElement);
  const colourOf = (role) => css.getPropertyValue(`--${role}`).trim();
  const colours = legend().flatMap(({ className: role }) => [role, colourOf(role)]);
  const colour = ["match", ["get", "role"], ...colours, "#000"];
  const has = (...roles) => ["in", ["get", "role"], ["literal", roles]];
  const is = (kind) => ["in", ["geometry-type"], ["literal", [kind, `Multi${kind}`]]];
  const drawn = ["!", has("old", "tile")];
  const byZoom = (far, near) => ["interpolate", ["linear"], ["zoom"], 14, far, 18, near];
  const layer = (id, type, filter, paint) => ({ id, type, source: OVERLAY, filter: ["all", ...filter], paint });
  return [
    { id: REGION, type: "line", source: REGION, paint: { "line-color": colourOf(REGION), "line-width": 2.5 } },
    // Close up, one tile fills the view, and would only tint it.
    layer("tile-fills", "fill", [has("tile")], {
      "fill-color": colour,
      "fill-opacity": ["interpolate", ["linear"], ["zoom"], 14, 0.16, 16, 0.03],
    }),
    layer("tiles", "line", [has("tile")], { "line-color": colour, "line-width": 1.5, "line-opacity": 0.85 }),
    layer("areas", "fill", [["to-boolean", ["get", "filled"]], drawn], { "fill-color": colour, "fill-opacity": 0.2 }),
    layer("halos", "line", [drawn], { "line-color": "#fff", "line-width": byZoom(3, 6), "line-opacity": 0.8 }),
    layer("old-lines", "line", [has("old")], {
      "line-color": colour,
      "line-width": byZoom(1.5, 2.4),
      "line-dasharray": [2, 2],
    }),
    layer("lines", "line", [drawn], { "line-color": colour, "line-width": byZoom(1.7, 3) }),
    layer("points", "circle", [is("Point"), ["!", has("break")]], {
      "circle-color": ["case", has("old"), "#fff", colour],
      "circle-radius": byZoom(4.5, 7),
      "circle-stroke-color": ["case", has("old"), colour, "#fff"],
      "circle-stroke-width": 2,
    }),
    layer("breaks", "circle", [has("break")], {
      "circle-opacity": 0,
      "circle-radius": 9,
      "circle-stroke-color": colour,
      "circle-stroke-width": 3,
    }),
  ];
}

// Keys stay text throughout: a number would be rounded above 2^53.
function elementOf({ properties }) {
  const key = properties.feature_key;
  return key ? `${{ 1: "node", 2: "way", 3: "relation" }[key.at(-1)]}/${key.slice(0, -1)}` : properties.element;
}

// What a click at this point could mean, the likeliest first: points, a building, lines, the ground.
// What the view has drawn comes before the tiles, as it may lead to an earlier version.
function candidatesAt(map, { x, y }) {
  const near = map.queryRenderedFeatures([[x - REACH_PX, y - REACH_PX], [x + REACH_PX, y + REACH_PX]]);
  const under = map.queryRenderedFeatures([x, y]);
  const ofType = (features, type) => features.filter((each) => each.layer.type === type);
  const isRelationLine = (each) => ["route", "boundary"].includes(each.sourceLayer);
  const likeliest = [
    ...ofType(near, "circle"),
    ...ofType(under, "fill").filter((each) => each.sourceLayer === "building"),
    ...ofType(near, "line").filter((each) => !isRelationLine(each)),
    ...ofType(near, "line"),
    ...ofType(under, "symbol"),
    ...ofType(under, "fill"),
  ];
  const found = new Map();
  for (const feature of [...likeliest.filter((each) => each.source === OVERLAY), ...likeliest]) {
    const element = elementOf(feature);
    const { name } = feature.properties;
    const path = feature.source === OVERLAY && feature.properties.path;
    const subject = element || path; // a finding is no element
    if (!subject || found.has(subject)) continue;
    const url = ROOT + (path || `features/${element}`);
    found.set(subject, { url, text: name ?? `${feature.sourceLayer ?? ""} ${element}` });
  }
  return [...found.values()];
}

async function fetchOrNull(path) {
  const response = await fetch(ROOT + path);
  return response.ok ? response.json() : null;
}

// From `#map=ZOOM/LAT/LON`.
function positionIn(hash) {
  const [zoom, lat, lon] = /[#&]map=([^&]*)/.exec(hash)?.[1].split("/").map(parseFloat) ?? [];
  return [zoom, lat, lon].every(Number.isFinite) && Math.abs(lat) <= 90 ? { zoom, center: [lon, lat] } : null;
}

async function fetchStyle() {
  const style = await (await fetch(`${ROOT}style.json`)).json();
  // The style names the public URL, and this page may have been opened by another address.
  for (const [name, source] of Object.entries(style.sources)) {
    source.tiles = [`${ROOT}${name === "osm" ? "tiles" : name}/{z}/{x}/{y}.pbf`];
  }
  return style;
}

export async function startMap(container, { onPick, onMove }) {
  let [maplibre, base, region] = await Promise.all([loadMapLibre(), fetchStyle(), fetchOrNull("region.json")]);
  const start = positionIn(location.hash);
  let shapes = NOTHING;
  let framed = Boolean(start);
  let placedByHand = framed;

  const wholeStyle = () => ({
    ...base,
    sources: {
      ...base.sources,
      [OVERLAY]: { type: "geojson", data: shapes, maxzoom: 20 },
      [REGION]: { type: "geojson", data: region ?? NOTHING },
    },
    layers: [...base.layers, ...overlayLayers()],
  });
  const map = new maplibre.Map({
    container,
    style: wholeStyle(),
    ...start,
    maxZoom: 21,
    zoomLevelsToOverscale: undefined, // cut up for closer zooms, a polygon is labelled once in each piece
    dragRotate: false,
    touchPitch: false,
    fadeDuration: matchMedia("(prefers-reduced-motion)").matches ? 0 : 300,
    attributionControl: { compact: false },
  });
  map.touchZoomRotate.disableRotation();
  map.keyboard.disableRotation();
  container.map = map;

  function frame(bounds, padding) {
    if (!bounds) return;
    const onMap = bounds.map((value, n) => (n % 2 ? Math.max(-MAX_LATITUDE, Math.min(MAX_LATITUDE, value)) : value));
    const isPoint = bounds[0] === bounds[2] && bounds[1] === bounds[3];
    const margin = Math.min(container.clientWidth, container.clientHeight) * padding;
    const room = { top: margin, bottom: margin, left: margin, right: Math.max(margin, CONTROLS_PX) };
    const animate = framed;
    [framed, placedByHand] = [true, false];
    map.fitBounds(onMap, { padding: room, maxZoom: isPoint ? 16.5 : 18.5, animate, duration: 500 });
  }

  async function frameData() {
    const bounds = !framed && (await fetchOrNull("extent.json"));
    if (!framed) frame(bounds, region ? 0.06 : 0.16);
  }

  function showLegend() {
    const roles = new Set([...shapes.features.map((each) => each.properties.role), region && REGION]);
    for (const item of legend()) item.hidden = !roles.has(item.className);
  }

  map.addControl(new maplibre.NavigationControl({ showCompass: false }));
  map.addControl(new maplibre.ScaleControl(), "bottom-right");
  map.on("click", ({ point }) => {
    const candidates = candidatesAt(map, point);
    if (candidates.length) onPick(candidates);
  });
  map.on("mousemove", ({ point }) => {
    if (!map.isMoving()) map.getCanvas().style.cursor = candidatesAt(map, point).length ? "pointer" : "";
  });
  map.on("moveend", ({ originalEvent }) => {
    placedByHand ||= Boolean(originalEvent);
    onMove();
  });
  await map.once("style.load");

  return {
    get placedByHand() {
      return placedByHand;
    },
    // Empty until the map shows something, so that a link does not pin it to the whole world.
    get hash() {
      const { lat, lng } = map.getCenter();
      const short = (value, digits) => value.toFixed(digits).replace(/\.?0+$/, "");
      return framed ? `#map=${short(map.getZoom(), 2)}/${short(lat, 6)}/${short(lng, 6)}` : "";
    },
    // Says whether the hash held a position.
    moveTo(hash) {
      const position = positionIn(hash);
      if (position) {
        framed = placedByHand = true;
        map.jumpTo(position);
      }
      return Boolean(position);
    },
    draw(overlay, move) {
      shapes = overlay?.shapes ?? NOTHING;
      map.getSource(OVERLAY).setData(shapes);
      showLegend();
      if (move) frame(overlay?.bounds, 0.14);
      frameData();
    },
    async reload(revision) {
      const [newer, outline] = await Promise.all([fetchStyle(), fetchOrNull("region.json")]);
      region = outline;
      map.getSource(REGION).setData(region ?? NOTHING);
      showLegend();
      const sameStyle = JSON.stringify(newer) === JSON.stringify(base);
      base = newer;
      // Under a new URL, so that MapLibre keeps nothing of the old tiles.
      const style = sameStyle ? null : wholeStyle();
      for (const [name, source] of Object.entries(base.sources)) {
        const tiles = source.tiles.map((url) => `${url}?revision=${revision}`);
        if (style) style.sources[name] = { ...source, tiles };
        else map.getSource(name).setTiles(tiles);
      }
      if (style) map.setStyle(style);
      await frameData();
    },
  };
}
