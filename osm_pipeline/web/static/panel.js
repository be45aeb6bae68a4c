// The panel beside the map, and how it was left in each entry of the browser's history.

export const panel = () => document.querySelector("main");
export const overlay = () => JSON.parse(document.getElementById("overlay").textContent);

// A kept form never leaves the page, since a half-typed date has no value that could be put back.
export function replacePanel(newer, keptForm) {
  const nodes = [...newer.childNodes];
  const place = nodes.indexOf(newer.querySelector("form"));
  if (!keptForm || place < 0) return panel().replaceWith(newer);
  for (const node of [...panel().childNodes]) if (node !== keptForm) node.remove();
  keptForm.before(...nodes.slice(0, place));
  keptForm.after(...nodes.slice(place + 1));
  Object.assign(panel().dataset, newer.dataset);
}

export function layoutNow() {
  const folds = [...panel().querySelectorAll("details[id]")].map(({ id, open }) => [id, open]);
  return { scroll: panel().scrollTop, folds };
}

export function arrange({ scroll, folds }) {
  for (const [id, open] of folds) document.getElementById(id)?.toggleAttribute("open", open);
  panel().scrollTop = scroll;
}

// The browser has already moved to another entry when it says so. Hence each has a name, and is kept under it.
export function currentEntry() {
  if (!history.state?.entry) history.replaceState({ entry: `panel-${Math.random()}` }, "");
  return history.state.entry;
}

export function remember(entry) {
  try {
    sessionStorage.setItem(entry, JSON.stringify(layoutNow()));
  } catch {
    // Storage is switched off, and Back then starts at the top.
  }
}

export function recall(entry) {
  try {
    return JSON.parse(sessionStorage.getItem(entry));
  } catch {
    return null;
  }
}
