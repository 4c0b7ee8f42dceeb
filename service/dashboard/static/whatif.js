// The sliders. They follow the present until one is moved.

import { askJson } from "./requests.js";
import { count, duration, element, mix, percent, say, sum } from "./text.js";

const LEAST_BETA = 1e-3; // where the slider stands for a β of 0

let isMoved = false;
let isAsking = false;
let isStale = false; // a slider moved while a question was on its way
let latest = null;
let onAnswer = () => {};
const chosen = { beta: 1, rate: 0, workers: 1 };

/** The seconds within which the user wants the best quality, or null if they weigh quality by β. */
const timeAllowed = () => (element("within").valueAsNumber > 0 ? element("within").valueAsNumber / 1000 : null);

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
    if (target.id === "beta") element("within").value = "";
    if (target.id in chosen) chosen[target.id] = valueOf(target);
    isMoved = true;
    ask();
  });
  element("what-if").addEventListener("submit", (event) => event.preventDefault());
  element("follow").addEventListener("click", () => {
    element("within").value = "";
    isMoved = false;
    supposed = null;
    followPresent(latest);
    onAnswer();
  });
}

export function followPresent(state) {
  const { scenario, outlook, plan, pinned } = state;
  latest = state;
  say("in-force", `In force: β = ${scenario.beta} s.${pinned ? " The workers are pinned, and stay so here." : ""}`);
  say("other-dispatch", pinned ? "" : outlook.other_dispatch);
  if (isMoved) return;
  chosen.beta = scenario.beta;
  chosen.rate = sum(scenario.streams.map((stream) => stream.rate));
  chosen.workers = scenario.workers;
  element("rate").max = Math.ceil(1.5 * Math.max(outlook.capacity, chosen.rate));
  element("workers").max = Math.max(16, 2 * chosen.workers);
  element("rate").value = chosen.rate;
  element("workers").value = chosen.workers;
  element("beta").max = Math.max(2, Math.ceil(Math.log10(chosen.beta || 1)));
  element("beta").value = Math.log10(chosen.beta || LEAST_BETA);
  showChoice();
  if (plan) showAnswer({ plan, toml: "", remarks: [] });
}

async function ask() {
  showChoice();
  isStale = isAsking;
  if (isAsking) return;
  isAsking = true;
  try {
    const answer = await askJson("dashboard/what-if", { ...chosen, within: timeAllowed() });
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
  for (const id of Object.keys(chosen)) element(id).ariaValueText = element(`${id}-shown`).textContent;
  element("follow").hidden = !isMoved;
}

function predictionOf(plan, shares) {
  if (!plan.feasible) return `No feasible plan: ${plan.reason}`;
  const worth = timeAllowed()
    ? `This is the best quality within ${duration(timeAllowed())}.`
    : `Ten points less error are worth a wait of ${duration(chosen.beta / 10)}.`;
  const left = latest.flag_only.length ? "would be left by repairs" : "is left";
  const error = `${percent(plan.failure)} of the planted error ${left}`;
  const lanes = shares ? `: ${mix(shares)}` : "";
  const p95 = plan.p95_response_time == null ? "" : ` 95% take under ${duration(plan.p95_response_time)}.`;
  return `${worth} ${error}, and a batch takes ${duration(plan.response_time)}${lanes}.${p95}`;
}

function showAnswer({ plan, shares, toml, remarks }) {
  say("remarks", remarks.join(" "));
  say("prediction", predictionOf(plan, shares));
  say("toml", toml);
  element("edits").hidden = !toml;
}
