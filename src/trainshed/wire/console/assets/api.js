// Talks to the service, and keeps pages fresh.

const POLL_MS = 1000;

export class ApiError extends Error {
  constructor(status, message, hint = "") {
    super(message);
    this.status = status;
    this.hint = hint;
  }
}

/** Whether the session has ended or the page's subject was deleted, so that the page must be replaced. */
export const isLasting = (error) => error?.status === 401 || error?.status === 404;

export const errorText = (error) => `${error.message} ${error.hint ?? ""}`;

/** Returns the path with those of the query's values that are set. */
export function withQuery(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value != null && value !== "");
  if (!given.length) return path;
  // Commas stay as they are, for legible links.
  return `${path}?${new URLSearchParams(given).toString().replaceAll("%2C", ",")}`;
}

export const apiUrl = (parts, query) => withQuery(["api", ...parts].map(encodeURIComponent).join("/"), query);

/** Calls the route in wire/api whose path has these parts, and returns its JSON. `options` are fetch's. */
export async function api(parts, query, options) {
  let answer, content;
  try {
    answer = await fetch(apiUrl(parts, query), options);
    content = await answer.json();
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new ApiError(0, "The service does not answer.", "Any trainshed command starts it again.");
  }
  if (!answer.ok) throw new ApiError(answer.status, content.message, content.hint);
  return content;
}

export const post = (parts, body, signal) => api(parts, {}, { method: "POST", body, signal });

/** Shows a passing problem in the banner, or with null takes the banner away. */
export function showTrouble(error) {
  if (error?.name === "AbortError") return;
  if (isLasting(error)) {
    // main.js loads the page again, which then says what has happened.
    dispatchEvent(new Event("pagegone"));
    return;
  }
  if (error && !(error instanceof ApiError)) reportError(error);
  document.getElementById("trouble").textContent = error ? errorText(error) : "";
}

/** Runs `refresh` now, and then while the page is in view until it returns false. Only the first run throws. */
export async function live(signal, refresh) {
  let pauseMs = POLL_MS;
  async function again() {
    if (signal.aborted) return;
    if (document.hidden) return document.addEventListener("visibilitychange", again, { once: true, signal });
    const started = performance.now();
    try {
      const goOn = await refresh();
      showTrouble(null);
      if (goOn === false) return;
      // A costly answer is asked for less often.
      pauseMs = Math.min(Math.max(POLL_MS, 8 * (performance.now() - started)), 30 * POLL_MS);
    } catch (error) {
      showTrouble(error);
      pauseMs = 2 * POLL_MS;
    }
    setTimeout(again, pauseMs);
  }
  if ((await refresh()) !== false) setTimeout(again, pauseMs);
}

/** Returns a function that awaits `ask` and gives its answer to `use`, unless a later call has overtaken it. */
export function newestOnly(ask, use) {
  let calls = 0;
  return async () => {
    const turn = ++calls;
    const answer = await ask();
    if (turn === calls) use(answer);
  };
}
