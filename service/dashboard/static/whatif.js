// The sliders. They follow the present until one is moved.

import { count, duration, element, fetchJson, mix, percent, say } from "./text.js";

let isMoved = false;
let isAsking = false;
let isStale = false;
let latest = null;
let onAnswer = () => {};
const chosen = { beta: 1, rate: 0, workers: 1 };

/** The predicted figures, once the user has asked for some. */
export let supposed = null;

export function setUpWhatIf(callback) {
  onAnswer = callback;
  element("what-if").addEventListener("input", ({ target }) => {
    chosen[target.id] = target.id === "beta" ? Number((10 ** target.valueAsNumber).toPrecision(2)) : target.valueAsNumber;
    isMoved = true;
    ask();
  });
  element("follow").addEventListener("click", () => {
    isMoved = false;
    supposed = null;
    followPresent(latest);
    onAnswer();
  });
}

export function followPresent(state) {
  latest = state;
  if (isMoved) return;
  const { scenario, outlook, plan } = state;
  Object.assign(chosen, { beta: scenario.beta, rate: scenario.streams.reduce((sum, s) => sum + s.rate, 0), workers: scenario.workers });
  element("rate").max = Math.ceil(1.5 * Math.max(outlook.capacity, chosen.rate));
  element("workers").max = Math.max(16, 2 * chosen.workers);
  for (const id of ["rate", "workers"]) element(id).value = chosen[id];
  element("beta").value = Math.log10(chosen.beta || 1e-3);
  showChoice();
  if (plan) showAnswer({ plan, toml: `[routing]\nbeta = ${chosen.beta}` });
}

async function ask() {
  showChoice();
  isStale = isAsking;
  if (isAsking) return;
  isAsking = true;
  try {
    const answer = await fetchJson("dashboard/what-if", chosen);
    if (isMoved) {
      supposed = answer.plan;
      showAnswer(answer);
      onAnswer();
    }
  } catch {
    say("prediction", "The service did not answer.");
  }
  isAsking = false;
  if (isStale && isMoved) ask();
}

function showChoice() {
  say("beta-shown", `${chosen.beta} s`);
  say("rate-shown", count(chosen.rate));
  say("workers-shown", String(chosen.workers));
  element("follow").hidden = !isMoved;
}

function showAnswer({ plan, shares, toml }) {
  const worth = `Ten points less error are worth a wait of ${duration(chosen.beta / 10)}.`;
  const result = `${percent(plan.failure)} of the planted error is left, and a batch takes ${duration(plan.response_time)}`;
  say("prediction", plan.feasible ? `${worth} ${result}${shares ? `: ${mix(shares)}` : ""}.` : `No feasible plan: ${plan.reason}`);
  say("toml", toml);
}
