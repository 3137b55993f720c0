// All that the reader has chosen. It lives in the address, so that a link, a reload and Back work.

const listeners = [];
const present = () => new URLSearchParams(location.hash.slice(1));

export const get = (name) => present().get(name);

/** `null` for what is absent or no number. */
export function number(name) {
  const value = parseFloat(get(name));
  return Number.isFinite(value) ? value : null;
}

/** `null` removes a choice. With `isStep`, as for a typed letter, Back passes over the change. */
export function set(changes, isStep = false) {
  const next = present();
  for (const [name, value] of Object.entries(changes)) {
    if (value == null || value === "") next.delete(name);
    else next.set(name, value);
  }
  if (`${next}` !== `${present()}`) history[isStep ? "replaceState" : "pushState"](null, "", `#${next}`);
  redraw();
}

export const onChange = (listener) => listeners.push(listener);
export const redraw = () => listeners.forEach((listener) => listener());

addEventListener("popstate", redraw);
