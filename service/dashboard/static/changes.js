// Asking the service for a change, and telling the user what came of it.

import { Refused, change } from "./requests.js";
import { capitalised, element, make } from "./text.js";

let isBusy = false;

/** The answer, or false if the change was refused. The user has then been told why. */
export async function attempt(method, path, content) {
  try {
    return await change(method, path, element("verdict-token").value.trim(), content);
  } catch (error) {
    report(error instanceof Refused ? `Refused. ${capitalised(error.message)}` : "The service did not answer. Try again.");
    return false;
  }
}

/** One change runs at a time, so that an impatient second press does nothing. */
export async function alone(action) {
  if (isBusy) return;
  isBusy = true;
  try {
    await action();
  } finally {
    isBusy = false;
  }
}

/** The second click of a double click is passed over, since another row may lie under the pointer by then. */
export function onPress(id, action) {
  element(id).addEventListener("click", ({ target, detail }) => {
    if (target.matches("button") && detail < 2) alone(() => action(target.value));
  });
}

export function report(text, undo) {
  const button = Object.assign(make("button", "Undo"), { type: "button", onclick: () => alone(undo) });
  element("outcome").replaceChildren(...(text ? [`${text} `] : []), ...(undo ? [button] : []));
}
