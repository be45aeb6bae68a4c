// Every view is a whole page from the server. With scripts on, a link swaps the panel and leaves the map standing.

import { ROOT, startMap } from "./map.js";

const POLL_MS = 3000;
const DOWNLOAD = /\.(csv|json|pbf)$/;

let map = null;
let lastVisit = 0;
let shown = location.pathname + location.search;

const panel = () => document.querySelector("main");
const overlay = () => JSON.parse(document.getElementById("overlay").textContent);

async function visit(url, { remember = true, move = true } = {}) {
  const thisVisit = ++lastVisit;
  let response, page;
  try {
    response = await fetch(url);
    page = new DOMParser().parseFromString(await response.text(), "text/html");
  } catch {
    // Left to the browser below, which says what went wrong.
  }
  if (thisVisit !== lastVisit) return;
  if (!page?.querySelector("main")) return location.assign(url);

  const before = location.pathname;
  const scrolled = panel().scrollTop;
  if (remember && response.url !== location.href) history.pushState(null, "", response.url);
  shown = location.pathname + location.search;
  document.title = page.title;
  for (const part of ["nav", "main"]) document.querySelector(part).replaceWith(page.querySelector(part));
  panel().focus({ preventScroll: true });
  if (location.pathname === before && !location.search.includes("page=")) panel().scrollTop = scrolled;
  revealChosenVersion();
  document.getElementById("also-here").hidden = true;
  map?.draw(overlay(), move);
}

function revealChosenVersion() {
  if (location.search.includes("change_set=")) {
    panel().querySelector(".timeline > [aria-current]")?.scrollIntoView({ block: "nearest" });
  }
}

async function pick([first, ...others]) {
  await visit(first.url, { move: false });
  const bar = document.getElementById("also-here");
  const links = others.slice(0, 4).map(({ url, text }) => {
    return Object.assign(document.createElement("a"), { href: url, textContent: text });
  });
  bar.replaceChildren("Also here:", ...links);
  bar.hidden = links.length === 0;
}

async function watchForNewData() {
  let seen = panel().dataset.revision;
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (document.hidden) continue;
    try {
      const revision = await (await fetch(`${ROOT}revision.json`)).json();
      if (revision !== panel().dataset.revision) {
        // A view that someone is reading stays put; one that found nothing tries again.
        if ("retry" in panel().dataset) await visit(location.href, { remember: false });
        else panel().querySelector(".newer").hidden = false;
      }
      if (map && revision !== seen) {
        await map.reload(revision);
        seen = revision;
      }
    } catch {
      // The server is restarting. Ask again later.
    }
  }
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  if (!link.href.startsWith(ROOT) || DOWNLOAD.test(link.pathname)) return;
  event.preventDefault();
  visit(link.href, { move: !link.closest(".newer, #also-here") });
});

document.querySelector("form").addEventListener("submit", (event) => {
  event.preventDefault();
  visit(`${ROOT}search?${new URLSearchParams(new FormData(event.target))}`);
});

addEventListener("popstate", () => {
  if (location.pathname + location.search !== shown) visit(location.href, { remember: false });
});

revealChosenVersion();
watchForNewData();
try {
  map = await startMap(document.getElementById("map"), pick);
  map.draw(overlay(), !map.placedByUrl);
} catch (error) {
  console.warn("The map could not be started.", error);
  document.getElementById("no-map").hidden = false;
}
