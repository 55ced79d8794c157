// Shows the status, the times and the submitter of a `subject`, which is a job or a resource.

import { h } from "../dom.js";
import { ago, dateTime, duration, number, words } from "../format.js";

export const isLive = (subject) => subject.status === "in_progress" || subject.status === "stopping";

export function statusBadge({ status, phase, waiting_for, stopped_early }) {
  const isQueued = status === "in_progress" && (waiting_for || phase === "pending");
  if (isQueued) return h("span.status.queued", "Queued");
  if (stopped_early) return h("span.status", "Stopped early");
  const label = phase ?? (status === "in_progress" ? "running" : status);
  return h("span.status", { class: status }, label.startsWith("max_") ? "Time limit" : words(label));
}

/** Returns a page's title with the status beside it. */
export const titleWithStatus = (title, subject) => h("div.named", h("h1", title), statusBadge(subject));

/** Returns how long ago the subject was created, with the date as a tooltip. */
export function createdAgo({ created_at }, now) {
  return h("time", { title: dateTime(created_at) }, ago(created_at, now));
}

export const elapsed = (subject, now) => duration((subject.ended_at ?? now) - subject.created_at);

// These three are for `factsLine`. They take a subject's details, which have the service's time as `now`.
export const createdFact = (subject) => ["created ", createdAgo(subject, subject.now)];
export const elapsedFact = (subject) =>
  `${subject.ended_at ? "took" : "for"} ${elapsed(subject, subject.now)}`;
export const submitterFact = ({ submitted_by }) => submitted_by !== "owner" && `by ${submitted_by}`;

/** Returns a metric's value, in the colour of a problem if it is NaN or infinite. */
export function metricValue(value, digits) {
  return h("b", { class: !Number.isFinite(+value) && "problem" }, number(value, digits));
}
