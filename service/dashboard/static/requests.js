// Asking the service, once or again and again.

const TIMEOUT_MS = 15000;
const SHORTEST_PAUSE_MS = 2000;
const LONGEST_PAUSE_MS = 30000;
const PAUSE_OVER_ANSWER = 40; // so that a slow answer is asked for less often

/** The service has answered, but with an error. */
export class Refused extends Error {}

/** Parameters that are null or undefined are left out. */
export function queryOf(parameters) {
  return new URLSearchParams(Object.entries(parameters).filter(([, value]) => value != null)).toString();
}

/** The address at which a browser saves "sensors", "episodes" or "readings" as CSV. */
export const exportAddress = (what, parameters) => `v1/${what}?${queryOf({ ...parameters, format: "csv" })}`;

export async function ask(path, parameters = {}) {
  const response = await fetch(`${path}?${queryOf(parameters)}`, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401) location.reload(); // the page then asks for the token
  return accepted(response, path);
}

/** The cookie of signing in only lets the page read, so a change needs the token itself. */
export async function change(method, path, token, content) {
  const headers = { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) };
  const response = await fetch(path, { method, headers, body: JSON.stringify(content), signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (response.status === 401) throw new Refused("the token is missing or wrong. Type it into the field Token, at the top of the page.");
  return accepted(response, path);
}

async function accepted(response, path) {
  if (response.ok) return response;
  const isOurs = response.headers.get("content-type") === "application/problem+json";
  throw isOurs ? new Refused((await response.json()).detail) : new Error(`${path} answered ${response.status}`);
}

export const askJson = async (path, parameters) => (await ask(path, parameters)).json();

/** Call `load` now and then, and `show` or `fail` with what comes of it. Returns a function that stops this. */
export function keepLoading(load, show, fail, longestPause = LONGEST_PAUSE_MS) {
  let timer = null;
  let isStopped = false;
  async function round(isFirst) {
    let took = 0;
    try {
      if (document.hidden && !isFirst) return;
      const started = performance.now();
      const answer = await load();
      took = performance.now() - started;
      if (!isStopped) await show(answer);
    } catch (error) {
      if (!isStopped) fail(error);
    } finally {
      const pause = Math.min(Math.max(PAUSE_OVER_ANSWER * took, SHORTEST_PAUSE_MS), longestPause);
      if (!isStopped) timer = setTimeout(round, pause);
    }
  }
  round(true);
  return () => {
    isStopped = true;
    clearTimeout(timer);
  };
}
