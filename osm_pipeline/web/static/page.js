// Every view is a whole page from the server. With scripts on, a link swaps the panel and leaves the map standing.

import "./copying.js";
import { ROOT, startMap } from "./map.js";
import { arrange, currentEntry, layoutNow, overlay, panel, recall, remember, replacePanel } from "./panel.js";

const POLL_MS = 2000;
const PATIENCE_MS = 10_000;
const LIVE_MS = 60_000; // Health also tells of the feed, which moves on without us
const SUBJECT_IN_QUERY = /\/(search|edits|findings)$/; // elsewhere, the same path is the same thing
const DOWNLOAD = /\.(csv|json|pbf)$/;

const here = () => location.pathname + location.search;
const byId = (id) => document.getElementById(id);
const parsed = (html) => new DOMParser().parseFromString(html, "text/html");

let map = null;
let lastVisit = 0;
let isRenewing = false;
let shown = { entry: currentEntry(), address: here(), html: panel().innerHTML, at: Date.now() };

// Null if the answer is no page of ours.
async function fetchPage(url) {
  try {
    const response = await fetch(url);
    const page = parsed(await response.text());
    return page.querySelector("main") && { page, url: response.url };
  } catch {
    return null;
  }
}

function show(page, keptForm = null) {
  shown = { entry: currentEntry(), address: here(), html: page.querySelector("main").innerHTML, at: Date.now() };
  document.title = page.title;
  for (const part of ["nav", "#freshness"]) document.querySelector(part).replaceWith(page.querySelector(part));
  replacePanel(page.querySelector("main"), keptForm);
}

// `returning` is for Back and Forward, after which the address is already that of the page.
async function visit(target, { move = true, returning = false, paging = false } = {}) {
  const thisVisit = ++lastVisit;
  byId("loading").hidden = false;
  const found = await fetchPage(target);
  if (thisVisit !== lastVisit) return false;
  byId("loading").hidden = true;
  if (!found) {
    // The browser says what went wrong.
    returning ? location.reload() : location.assign(target);
    return false;
  }
  const before = { ...layoutNow(), path: location.pathname };
  remember(shown.entry);
  if (!returning && found.url !== location.origin + here()) {
    notePosition();
    history.pushState(null, "", found.url + (map?.hash ?? ""));
  }
  document.querySelector("header input").value = found.page.querySelector("header input").value;
  show(found.page);
  panel().focus({ preventScroll: true });
  if (location.pathname === before.path && !SUBJECT_IN_QUERY.test(location.pathname)) arrange(before);
  if (paging) panel().querySelector("#list, .rows").scrollIntoView();
  else place(returning);
  byId("also-here").hidden = true;
  map?.draw(overlay(), move);
  return true;
}

function place(returning) {
  const layout = returning && recall(shown.entry);
  if (layout) arrange(layout);
  // The newest version is the first, and what stands above it matters more.
  else panel().querySelector(".timeline > [aria-current]:not(:first-child)")?.scrollIntoView({ block: "nearest" });
}

function notePosition() {
  if (map?.hash && map.hash !== location.hash) history.replaceState(history.state, "", map.hash);
}

async function pick([first, ...others]) {
  if (!(await visit(first.url, { move: false }))) return;
  const links = others.slice(0, 4).map(({ url, text }) => {
    return Object.assign(document.createElement("a"), { href: url, textContent: text });
  });
  byId("also-here").replaceChildren("Also here:", ...links);
  byId("also-here").hidden = links.length === 0;
}

// Shows the same view with newer data, and leaves the reader where they were.
async function renew() {
  const thisVisit = lastVisit;
  isRenewing = true;
  const found = await fetchPage(here());
  isRenewing = false;
  if (!found || thisVisit !== lastVisit) return;
  const newer = found.page.querySelector("main");
  if (newer.innerHTML === shown.html) {
    Object.assign(panel().dataset, newer.dataset);
    shown.at = Date.now();
    return;
  }
  const [layout, focused] = [layoutNow(), panel().contains(document.activeElement) && document.activeElement];
  show(found.page, panel().querySelector("form[data-touched]"));
  arrange(layout);
  if (focused && !focused.isConnected) (byId(focused.id) ?? panel()).focus({ preventScroll: true });
  map?.draw(overlay(), false);
}

function isOutOfDate({ revision, state }) {
  const mine = panel().dataset;
  return revision !== mine.revision || ("live" in mine && (state !== mine.state || Date.now() - shown.at > LIVE_MS));
}

async function watchForNewData() {
  let drawn = panel().dataset.revision;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (document.hidden) continue;
    try {
      const response = await fetch(`${ROOT}freshness`, { signal: AbortSignal.timeout(PATIENCE_MS) });
      const bar = parsed(await response.text()).getElementById("freshness");
      const { revision } = bar.dataset;
      if (!bar.isEqualNode(byId("freshness"))) byId("freshness").replaceWith(bar);
      const isBusy = isRenewing || !byId("loading").hidden;
      if (isOutOfDate(bar.dataset) && !isBusy) renew(); // a slow page must not hold up the bar
      if (map && revision !== drawn) {
        await map.reload(revision);
        drawn = revision;
      }
    } catch {
      byId("freshness").classList.add("warn");
      byId("freshness").querySelector(".offline").hidden = false;
    }
  }
}

// A step through time keeps the place that someone has chosen to watch.
const movesMap = (control) => !("step" in control.dataset && map?.placedByHand);

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  if (!link.href.startsWith(ROOT) || link.hash || DOWNLOAD.test(link.pathname)) return;
  event.preventDefault();
  const paging = Boolean(link.closest(".pages"));
  visit(link.href, { paging, move: !paging && !link.closest("#also-here") && movesMap(link) });
});

// New data leaves such a form alone.
for (const type of ["focusin", "input"]) {
  document.addEventListener(type, ({ target }) => target.closest("main form")?.toggleAttribute("data-touched", true));
}

document.addEventListener("submit", (event) => {
  event.preventDefault();
  const form = event.target;
  visit(`${form.action}?${new URLSearchParams(new FormData(form))}`, { move: movesMap(form) });
});

addEventListener("popstate", () => {
  const isPlaced = map?.moveTo(location.hash);
  if (here() !== shown.address) return visit(here(), { returning: true, move: !isPlaced });
  // Only the position differs. A page that was still loading is no longer wanted.
  lastVisit++;
  byId("loading").hidden = true;
  remember(shown.entry);
  shown.entry = currentEntry();
});

addEventListener("pagehide", () => remember(shown.entry));

place(true);
watchForNewData();
try {
  map = await startMap(byId("map"), { onPick: pick, onMove: notePosition });
  map.draw(overlay(), !map.moveTo(location.hash));
} catch (error) {
  console.warn("The map could not be started.", error);
  byId("no-map").hidden = false;
}
