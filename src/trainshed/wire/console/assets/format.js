// Numbers, times and names, in words.

/** Returns a whole number with commas between its thousands. */
export const withCommas = (n) => n.toLocaleString("en");

export const count = (n, noun) => `${withCommas(n)} ${noun}${n === 1 ? "" : "s"}`;

/** Turns a name such as gpu_out_of_memory into "GPU out of memory". */
export function words(name) {
  const text = name[0].toUpperCase() + name.slice(1).replaceAll("_", " ");
  return text.replace(/\b(gpu|oom)\b/gi, (word) => word.toUpperCase());
}

export const dateTime = (at) =>
  new Date(at * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });

export const clock = (at) => new Date(at * 1000).toLocaleTimeString([], { hourCycle: "h23" });

/** Returns a value with so many significant digits, and with an exponent if it is very small or large. */
export function number(value, digits = 4) {
  if (value == null) return "–";
  // The service sends NaN and the infinities as text.
  if (!Number.isFinite(+value)) return String(value).replace("Infinity", "inf");
  const size = Math.abs(value);
  const needsExponent = size !== 0 && (size < 1e-4 || size >= 1e7);
  if (needsExponent) return (+value.toPrecision(digits)).toExponential().replace("e+", "e");
  if (size >= 10 ** digits) return value.toLocaleString("en", { maximumFractionDigits: 0 });
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

export function bytes(size) {
  const power = Math.min(Math.max(Math.floor(Math.log10(size || 1) / 3), 0), 4);
  return `${number(size / 1000 ** power, 3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;
}

/** Returns a length of time in at most two units, such as "3 h 5 min". */
export function duration(seconds) {
  if (seconds <= 0) return "0 s";
  if (seconds < 0.9995) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 59.95) return `${+seconds.toFixed(1)} s`;
  const s = Math.round(seconds);
  const parts = [
    [s / 86400, "d"],
    [(s / 3600) % 24, "h"],
    [(s / 60) % 60, "min"],
    [s % 60, "s"],
  ];
  const first = parts.findIndex(([amount]) => amount >= 1);
  const shown = parts.slice(first, first + 2).filter(([amount]) => amount >= 1);
  return shown.map(([amount, unit]) => `${Math.floor(amount)} ${unit}`).join(" ");
}

export const latency = (ms) => (ms == null ? "–" : `${number(ms, 3)} ms`);

export function replicaCounts({ ready_replicas: ready, desired_replicas: desired }) {
  if (desired === 0) return ready ? "Awake" : "Asleep";
  return `${ready} of ${desired} ready`;
}

export function ago(at, now) {
  const seconds = now - at;
  if (seconds < 60) return "just now";
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min ago`;
  if (seconds < 86400) return `${Math.floor(seconds / 3600)} h ago`;
  if (seconds < 7 * 86400) return `${count(Math.floor(seconds / 86400), "day")} ago`;
  return new Date(at * 1000).toLocaleDateString();
}

/** Returns a hyperparameter's value for display. The SDK sends text as JSON, so "adam" arrives with its quotes. */
export function hyperparameter(text) {
  try {
    return text.startsWith('"') ? JSON.parse(text) : text;
  } catch {
    return text;
  }
}

const ADDED_BY_SDK =
  /^sagemaker_(program|submit_directory|job_name|region|container_log_level|function|estimator_\w+)$|^_tuning_/;

/** Returns a map of the hyperparameters that the user set. */
export function usersHyperparameters(hyperparameters) {
  const entries = Object.entries(hyperparameters).filter(([name]) => !ADDED_BY_SDK.test(name));
  return new Map(entries.map(([name, text]) => [name, hyperparameter(text)]));
}
