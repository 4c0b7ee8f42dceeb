// The sliders. They follow the present until one is moved.

import { sum } from "./points.js";
import { count, duration, element, fetchJson, mix, percent, say } from "./text.js";

const LEAST_BETA = 1e-3; // where the slider stands for a β of 0

let isMoved = false;
let isAsking = false;
let isStale = false; // a slider moved while a question was on its way
let latest = null;
let onAnswer = () => {};
const chosen = { beta: 1, rate: 0, workers: 1 };

/** The predicted figures, once the user has asked for some. */
export let supposed = null;

/** The slider for β is logarithmic. */
function valueOf(slider) {
  if (slider.id !== "beta") return slider.valueAsNumber;
  return Number((10 ** slider.valueAsNumber).toPrecision(2));
}

export function setUpWhatIf(callback) {
  onAnswer = callback;
  element("what-if").addEventListener("input", ({ target }) => {
    chosen[target.id] = valueOf(target);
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
  chosen.beta = scenario.beta;
  chosen.rate = sum(scenario.streams.map((stream) => stream.rate));
  chosen.workers = scenario.workers;
  element("rate").max = Math.ceil(1.5 * Math.max(outlook.capacity, chosen.rate));
  element("workers").max = Math.max(16, 2 * chosen.workers);
  element("rate").value = chosen.rate;
  element("workers").value = chosen.workers;
  element("beta").value = Math.log10(chosen.beta || LEAST_BETA);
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

function predictionOf(plan, shares) {
  if (!plan.feasible) return `No feasible plan: ${plan.reason}`;
  const worth = `Ten points less error are worth a wait of ${duration(chosen.beta / 10)}.`;
  const error = `${percent(plan.failure)} of the planted error is left`;
  const lanes = shares ? `: ${mix(shares)}` : "";
  return `${worth} ${error}, and a batch takes ${duration(plan.response_time)}${lanes}.`;
}

function showAnswer({ plan, shares, toml }) {
  say("prediction", predictionOf(plan, shares));
  say("toml", toml);
}
