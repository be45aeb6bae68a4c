// The map: our tiles, with the current view's shapes over them.

export const ROOT = new URL("..", import.meta.url).href;
const OVERLAY = "overlay";
const ROLES = ["old", "new", "found", "broken", "created", "modified", "deleted", "restored", "tile"];
const NOTHING = { type: "FeatureCollection", features: [] };
const REACH_PX = 5;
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

function overlayLayers() {
  const css = getComputedStyle(document.documentElement);
  const colours = ROLES.flatMap((role) => [role, css.getPropertyValue(`--${role}`).trim()]);
  const colour = ["match", ["get", "role"], ...colours, "#000"];
  const has = (...roles) => ["in", ["get", "role"], ["literal", roles]];
  const is = (kind) => ["in", ["geometry-type"], ["literal", [kind, `Multi${kind}`]]];
  const drawn = ["!", has("old", "tile")];
  const byZoom = (far, near) => ["interpolate", ["linear"], ["zoom"], 14, far, 18, near];
  const layer = (id, type, filter, paint) => ({ id, type, source: OVERLAY, filter: ["all", ...filter], paint });
  return [
    layer("tiles", "line", [has("tile")], { "line-color": colour, "line-width": 1, "line-opacity": 0.35 }),
    layer("areas", "fill", [["to-boolean", ["get", "filled"]], drawn], { "fill-color": colour, "fill-opacity": 0.2 }),
    layer("halos", "line", [drawn], { "line-color": "#fff", "line-width": byZoom(3, 6), "line-opacity": 0.8 }),
    layer("old-lines", "line", [has("old")], {
      "line-color": colour,
      "line-width": byZoom(1.5, 2.4),
      "line-dasharray": [2, 2],
    }),
    layer("lines", "line", [drawn], { "line-color": colour, "line-width": byZoom(1.7, 3) }),
    layer("points", "circle", [is("Point")], {
      "circle-color": ["case", has("old"), "#fff", colour],
      "circle-radius": byZoom(4.5, 7),
      "circle-stroke-color": ["case", has("old"), colour, "#fff"],
      "circle-stroke-width": 2,
    }),
  ];
}

// Keys stay text throughout: a number would be rounded above 2^53.
function elementOf({ properties }) {
  const key = properties.feature_key;
  return key ? `${{ 1: "node", 2: "way", 3: "relation" }[key.at(-1)]}/${key.slice(0, -1)}` : properties.element;
}

// What a click at this point could mean, the likeliest first: points, a building, lines, the ground.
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
  for (const feature of likeliest) {
    const element = elementOf(feature);
    if (!element) continue;
    const text = feature.properties.name ?? `${feature.sourceLayer ?? ""} ${element}`;
    if (!found.has(element) || feature.sourceLayer) found.set(element, { url: `${ROOT}features/${element}`, text });
  }
  return [...found.values()];
}

async function fetchStyle() {
  const style = await (await fetch(`${ROOT}style.json`)).json();
  // The style names the public URL, and this page may have been opened by another address.
  if (style.sources.osm) style.sources.osm.tiles = [`${ROOT}tiles/{z}/{x}/{y}.pbf`];
  return style;
}

export async function startMap(container, onPick) {
  const placedByUrl = location.hash.includes("map=");
  let [maplibre, base] = await Promise.all([loadMapLibre(), fetchStyle()]);
  let shapes = NOTHING;
  let framed = placedByUrl;

  const wholeStyle = () => ({
    ...base,
    sources: { ...base.sources, [OVERLAY]: { type: "geojson", data: shapes, maxzoom: 20 } },
    layers: [...base.layers, ...overlayLayers()],
  });
  const map = new maplibre.Map({
    container,
    style: wholeStyle(),
    hash: "map",
    maxZoom: 21,
    zoomLevelsToOverscale: undefined, // cut up for closer zooms, a polygon is labelled once in each piece
    dragRotate: false,
    attributionControl: { compact: false },
  });
  container.map = map;

  function frame(bounds, padding) {
    if (!bounds) return;
    const onMap = bounds.map((value, n) => (n % 2 ? Math.max(-MAX_LATITUDE, Math.min(MAX_LATITUDE, value)) : value));
    const isPoint = bounds[0] === bounds[2] && bounds[1] === bounds[3];
    const margin = Math.min(container.clientWidth, container.clientHeight) * padding;
    map.fitBounds(onMap, { padding: margin, maxZoom: isPoint ? 17 : 18.5, animate: framed, duration: 500 });
    framed = true;
  }

  async function frameData() {
    const response = framed ? null : await fetch(`${ROOT}extent.json`);
    const bounds = response?.ok && (await response.json());
    if (!framed) frame(bounds, 0.16);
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
  await map.once("style.load");

  return {
    placedByUrl,
    draw(overlay, move) {
      shapes = overlay?.shapes ?? NOTHING;
      map.getSource(OVERLAY).setData(shapes);
      const roles = new Set(shapes.features.map((each) => each.properties.role));
      for (const item of document.querySelectorAll("#legend li")) item.hidden = !roles.has(item.className);
      if (move) frame(overlay?.bounds, 0.14);
      frameData();
    },
    async reload(revision) {
      const newer = await fetchStyle();
      const sameStyle = JSON.stringify(newer) === JSON.stringify(base);
      base = newer;
      // Under a new URL, so that MapLibre keeps nothing of the old tiles.
      const tiles = base.sources.osm?.tiles.map((url) => `${url}?revision=${revision}`);
      if (sameStyle) {
        map.getSource("osm")?.setTiles(tiles);
      } else {
        const style = wholeStyle();
        if (tiles) style.sources.osm = { ...style.sources.osm, tiles };
        map.setStyle(style);
      }
      await frameData();
    },
  };
}
