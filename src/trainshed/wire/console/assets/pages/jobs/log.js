// The Logs tab of a job's page. It holds only a window of a host's rows, which moves as the reader scrolls.
// widgets/log-rows.js says what a row is.

import { apiUrl, live, showTrouble } from "../../api.js";
import { h, patch } from "../../dom.js";
import { count, withCommas } from "../../format.js";
import { jobHref } from "../../links.js";
import { icon } from "../../widgets/icons.js";
import { checkbox, searchBox, select } from "../../widgets/inputs.js";
import { empty } from "../../widgets/layout.js";
import { logRow } from "../../widgets/log-rows.js";

const MAX_ROWS = 2500;
const STRETCH_LINES = 1000; // How many earlier lines are asked for at a time.
const FOLDED_STRETCH_LINES = 20000; // The same above a progress bar, whose many lines make few rows.
const CONTEXT_LINES = 200; // How many lines are loaded before the one that the reader jumps to.
const EDGE_PX = 600; // More rows are loaded when the reader is so near to an end of the window.
const LINE_NUMBER = /^\d{1,15}$/;

export async function logTab({ route, job }) {
  const { query } = route;
  const host = query.host ?? job.failed_host ?? job.hosts[0];
  const evidence = host === job.failed_host ? (job.diagnosis?.evidence ?? []) : [];
  const href = (line) => jobHref(job.reference, "logs", { host, fold: query.fold, line });
  const ask = (parameters) =>
    route.get(["jobs", job.address, "log-rows"], { host, fold: query.fold, ...parameters });
  const view = h("div.log", {
    tabindex: 0,
    role: "region",
    "aria-label": `Log of ${host}`,
    onscroll,
    onkeydown,
  });
  const results = h("div.log.results", {
    tabindex: 0,
    role: "region",
    "aria-label": "Matching lines",
    hidden: true,
  });
  const footer = h("span");
  let rows = []; // The window. Each row has its `element`.
  let total = 0; // The number of lines in the whole log.
  let finished = false; // Whether the job has ended.
  let following = false; // Whether the reader is at the end, so that new lines scroll into view.
  let searches = 0; // Numbers the searches, so that a late answer to an earlier one is dropped.
  let searched = null; // Once a search has reached the log's end: how many lines it read, and how many matched.
  let queue = Promise.resolve(); // Resolves when the last change of the window is done.
  let waiting = 0; // How many changes are not done yet.

  const lastLine = () => rows.at(-1)?.line ?? 0;

  /** Runs `work` after all earlier changes of the window. */
  function inTurn(work) {
    waiting += 1;
    const done = queue.then(work).finally(() => (waiting -= 1));
    queue = done.catch(() => {});
    return done;
  }

  function rendered(row) {
    const element = logRow(row, href(row.line));
    const holds = (line) => row.first <= line && line <= row.line;
    const isCited = evidence.some(({ line }) => holds(line));
    element.classList.toggle("target", holds(+query.line));
    element.classList.toggle("cited", isCited);
    return { ...row, element };
  }

  /** Adds a page of rows at one end, drops rows at the other, and keeps what the reader sees where it is. */
  function add(page, { atEnd }) {
    ({ total, finished } = page);
    const fresh = page.rows;
    // These two rows meet. If they are states of one progress bar, they are folded into one below.
    const before = atEnd ? rows.at(-1) : fresh.at(-1);
    const after = atEnd ? fresh[0] : rows[0];
    // The first row in view that is sure to stay.
    const anchor = rows.find(
      (row) => row.element.offsetTop >= view.scrollTop && row !== before && row !== after,
    );
    const anchorOffset = anchor && anchor.element.offsetTop - view.scrollTop;
    if (before?.is_unfinished && before.bar === after?.bar) {
      fresh[atEnd ? 0 : fresh.length - 1] = { ...after, first: before.first };
      const replaced = atEnd ? rows.pop() : rows.shift();
      replaced.element.remove();
    }
    if (!rows.length) view.replaceChildren();
    if (atEnd) append(fresh.map(rendered));
    else prepend(fresh.map(rendered));
    for (const each of [view, results]) each.style.setProperty("--digits", String(total).length);
    if (following) view.scrollTop = view.scrollHeight;
    else if (anchor?.element.isConnected) view.scrollTop = anchor.element.offsetTop - anchorOffset;
    if (!rows.length) patch(view, noOutput(finished));
    updateFooter();
  }

  function append(added) {
    view.append(...added.map((row) => row.element));
    rows = [...rows, ...added];
    for (const row of rows.splice(0, Math.max(rows.length - MAX_ROWS, 0))) row.element.remove();
  }

  function prepend(added) {
    view.prepend(...added.map((row) => row.element));
    rows = [...added, ...rows];
    for (const row of rows.splice(MAX_ROWS)) row.element.remove();
  }

  function updateFooter() {
    const showsNewLines = !finished && following && !query.q;
    patch(footer, count(total, "line"), showsNewLines && h("span.status.in_progress", "Following"));
  }

  /** Replaces the window with the rows around a line, or for null with the log's end. */
  async function jump(line) {
    const page = await ask(line ? { first: Math.max(line - CONTEXT_LINES, 1) } : {});
    if (line && !page.rows.length) return jump(null);
    rows = [];
    following = !line;
    add(page, { atEnd: true });
    if (line) scrollToLine(line);
    onscroll();
  }

  /** Scrolls a line of the window to the middle, or for null scrolls to the end. */
  function scrollToLine(line) {
    const row = line && rows.find((each) => each.line >= line);
    view.scrollTop = row ? row.element.offsetTop - view.clientHeight / 2 : view.scrollHeight;
  }

  /** Notes whether the reader is at the end, and loads more rows near either edge of the window. */
  function onscroll() {
    if (!view.clientHeight || !rows.length) return;
    const belowPx = view.scrollHeight - view.scrollTop - view.clientHeight;
    following = belowPx < 4 && lastLine() >= total;
    updateFooter();
    if (waiting) return;
    const { first, bar } = rows[0];
    if (belowPx < EDGE_PX && lastLine() < total) {
      load({ first: lastLine() + 1 }, { atEnd: true });
    } else if (view.scrollTop < EDGE_PX && first > 1) {
      const lineCount = bar == null ? STRETCH_LINES : FOLDED_STRETCH_LINES;
      load({ first: Math.max(first - lineCount, 1), last: first - 1, keep: "last" }, { atEnd: false });
    }
  }

  function load(stretch, { atEnd }) {
    inTurn(async () => add(await ask(stretch), { atEnd })).then(onscroll, showTrouble);
  }

  /** Adds a running job's new lines. If the window is further up, only the count of lines is refreshed. */
  async function follow() {
    if (lastLine() < total && !following) {
      ({ total, finished } = await ask({ first: 1, last: 0 }));
      return updateFooter();
    }
    const page = await ask({ first: lastLine() + 1 });
    const fellBehind = page.rows.length && page.rows.at(-1).line < page.total;
    if (following && fellBehind) await jump(null);
    else add(page, { atEnd: true });
  }

  async function refresh() {
    await inTurn(follow);
    await searchNewLines();
    return !finished;
  }

  /** Ends any search, and jumps to a line, or for null to the end. */
  function goTo(line) {
    box.querySelector("input").value = "";
    route.setQuery({ q: null, line: line > 1 ? line : null });
    search();
    inTurn(() => jump(line)).then(onscroll, showTrouble);
  }

  function onkeydown(event) {
    if (event.key !== "Home" && event.key !== "End") return;
    event.preventDefault();
    goTo(event.key === "Home" ? 1 : null);
  }

  /**
   * Shows the lines from `first` on that hold the query's text, after the `found` ones that are shown already.
   * If the query has no text, it shows the log.
   */
  async function search(first = 1, found = 0) {
    const turn = ++searches;
    const text = query.q;
    searched = null;
    view.hidden = !!text;
    results.hidden = !text;
    updateFooter();
    if (!text) {
      if (following) scrollToLine(null);
      return;
    }
    const page = await route.get(["jobs", job.address, "log-search"], { host, q: text, first });
    if (turn !== searches) return;
    if (first === 1) results.replaceChildren();
    results.querySelector(".more")?.remove();
    results.append(...page.rows.map((row) => matchingRow(row, href(row.line), text)));
    found += page.rows.length;
    const findMore = () => search(page.next, found).catch(showTrouble);
    results.append(h("div.more", { role: "status" }, searchSummary(found, page.next, findMore)));
    if (!page.next) {
      searched = { lines: Math.max(page.total, page.rows.at(-1)?.line ?? 0), found };
      await searchNewLines();
    } else if (!page.rows.length) {
      findMore();
    }
  }

  async function searchNewLines() {
    if (searched && searched.lines < total) await search(searched.lines + 1, searched.found);
  }

  function setSearch(q) {
    route.setQuery({ q });
    search().catch(showTrouble);
  }

  function setFolding(on) {
    route.setQuery({ fold: on ? null : "0" });
    goTo(+query.line || null);
  }

  function setHost(chosen) {
    location.hash = jobHref(job.reference, "logs", { host: chosen, q: query.q, fold: query.fold });
  }

  const box = searchBox("Search the log", query.q, setSearch);
  const hosts = job.hosts.map((each) => [each, each]);
  const fileUrl = apiUrl(["jobs", job.address, "log-file"], { host });
  const toolbar = h(
    "div.toolbar",
    box,
    hosts.length > 1 && select("Host", hosts, host, setHost),
    checkbox("Fold progress bars", query.fold !== "0", setFolding),
    h("span.spacer"),
    h("input.go", {
      type: "text",
      inputmode: "numeric",
      placeholder: "Go to line",
      "aria-label": "Go to line",
      onchange: ({ target }) => LINE_NUMBER.test(target.value) && goTo(+target.value),
    }),
    h("button", { onclick: () => goTo(1) }, "Start"),
    h("button", { onclick: () => goTo(null) }, "End"),
    h("a.button", { href: fileUrl, download: true }, icon("download"), "Download"),
  );

  const linkedLine = LINE_NUMBER.test(query.line) ? +query.line : null;
  await jump(linkedLine);
  await search();
  route.onMount(() => {
    scrollToLine(linkedLine);
    onscroll();
    if (!finished) live(route.signal, refresh).catch(showTrouble);
  });
  return h("section.card.logs", toolbar, view, results, h("footer", footer));
}

function noOutput(finished) {
  const reason = finished ? "This host printed nothing." : "Lines appear here as the job prints them.";
  return empty("No output", h("p", reason));
}

/** Returns a row of a search's results. A click opens its line, unless the reader has selected some text. */
function matchingRow(row, href, wanted) {
  const element = logRow(row, href, marked(row.text, wanted));
  element.firstChild.tabIndex = 0;
  element.onclick = (event) => {
    if (getSelection().isCollapsed) location.hash = href;
    else event.preventDefault();
  };
  return element;
}

/** Returns the words below a search's results. `nextLine` is where it would go on, or null at the log's end. */
function searchSummary(found, nextLine, findMore) {
  const matches = count(found, "matching line");
  if (nextLine) {
    return [
      `${matches} up to line ${withCommas(nextLine - 1)}`,
      h("button", { onclick: findMore }, "Find more"),
    ];
  }
  return found ? matches : "No line holds this text. Try fewer words, or another host.";
}

/** Returns the pieces of a text, with each match of `wanted` in a <mark>. */
function marked(text, wanted) {
  const escaped = wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
  const pieces = text.split(new RegExp(`(${escaped})`, "i"));
  return pieces.map((piece, index) => (index % 2 ? h("mark", piece) : piece));
}
