// The part of the address after "#" says which view is shown, and how. So a view can be shared, and survives a reload.

import { queryOf } from "./requests.js";

export function presentAddress() {
  const [view, ...query] = location.hash.slice(1).split("?");
  return { view, parameters: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

export const addressOf = (view, parameters) => `#${view}?${queryOf(parameters)}`.replace(/\?$/, "");

/** Change some parameters of the view, with no new step in the browser's history. */
export function amendAddress(changes) {
  const { view, parameters } = presentAddress();
  location.replace(addressOf(view || "overview", { ...parameters, ...changes }));
}
