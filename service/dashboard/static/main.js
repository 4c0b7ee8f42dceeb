// Shows the view that the address names, and above it the service's problems.

import { presentAddress } from "./address.js";
import { report } from "./changes.js";
import * as fleet from "./fleet.js";
import { offerStreams } from "./lanes.js";
import * as overview from "./overview.js";
import { Refused, askJson, keepLoading } from "./requests.js";
import * as review from "./review.js";
import * as sensor from "./sensor.js";
import { capitalised, element, fill, make, say } from "./text.js";
import * as work from "./work.js";

const VIEWS = { overview, work, fleet, review, sensor };
const LONGEST_PAUSE_MS = 4000;

let stopView = () => {};
let heardAt = null;
let problems = [];
let viewProblem = null;

function showProblems() {
  const all = [...problems, viewProblem].filter(Boolean);
  fill("problems", all, () => all.map((problem) => make("p", capitalised(problem))));
}

function showStatus(status) {
  heardAt = new Date();
  problems = status.problems;
  fill("learning", status.learning, () => status.learning.map((line) => make("p", capitalised(line))));
  document.body.classList.remove("lost");
  say("connection", "Live");
  element("sign-out").hidden = !status.has_token;
  element("token-choice").hidden = !status.has_token;
  work.noteStreams(status.streams);
  offerStreams(status.streams);
  showProblems();
  overview.showStatus(status);
  fleet.showStatus(status);
}

function showLoss() {
  const since = heardAt ? ` What you see is from ${heardAt.toLocaleTimeString()}.` : "";
  problems = [`The service does not answer.${since} Trying again.`];
  viewProblem = null;
  document.body.classList.add("lost");
  say("connection", "Connection lost");
  showProblems();
}

/** A view calls this with its error, or with null when it has been renewed. */
function noteOutcome(error) {
  const isLost = document.body.classList.contains("lost");
  if (error instanceof Refused) viewProblem = error.message;
  else viewProblem = error && !isLost ? "This view could not be renewed, and may be out of date." : null;
  showProblems();
}

function openView() {
  const { view, parameters } = presentAddress();
  const name = Object.hasOwn(VIEWS, view) ? view : "overview";
  stopView();
  if (element(`${name}-view`).hidden) {
    scrollTo(0, 0);
    report("");
  }
  for (const other of Object.keys(VIEWS)) element(`${other}-view`).hidden = other !== name;
  for (const link of ["overview", "work", "fleet", "review"]) element(`to-${link}`).ariaCurrent = link === name ? "page" : null;
  stopView = VIEWS[name].open(parameters, noteOutcome);
}

addEventListener("hashchange", openView);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", openView);
keepLoading(() => askJson("dashboard/status"), showStatus, showLoss, LONGEST_PAUSE_MS);
openView();
