// A host's log. The page holds only a window of rows, which moves as the reader scrolls.
// A row is one line, or all the lines `first` to `line` of a progress bar, folded into its last state.
// wire/api/jobs/log_rows.py gives the rows.

import { apiUrl, live, showTrouble } from "./api.js";
import { h, patch } from "./dom.js";
import { count } from "./format.js";
import { checkbox, empty, icon, jobHref, searchBox, select } from "./widgets.js";

const MAX_ROWS = 2500;
const STRETCH_LINES = 1000; // How many earlier lines are asked for at a time.
const FOLDED_STRETCH_LINES = 20000; // The same above a progress bar, whose many lines make few rows.
const CONTEXT_LINES = 200; // How many lines are loaded before the one that the reader jumps to.
const EDGE_PX = 600; // More rows are loaded when the reader is so near to an end of the window.
// The CSS class for each sort of line.
const TONES = [
  ["ours", /^\[trainshed\]/],
  ["error", /^Traceback |\b(?:[\w.]*(?:Error|Exception):|ERROR\b|CRITICAL\b|FATAL\b)/],
  ["warning", /\b(?:\w*Warning:|WARN(?:ING)?\b)/],
];

export function logRow(row, href, content = row.text) {
  const folded = row.line - row.first + 1;
  return h("div.row", { class: TONES.find(([, pattern]) => pattern.test(row.text.slice(0, 300)))?.[0] },
    h("a", { href, tabindex: -1, "data-line": row.line, "aria-label": `Line ${row.line}` }),
    h("span", content, folded > 1 && h("em", `${folded.toLocaleString("en")} lines folded`)));
}

/** Returns the Logs tab of a job's page. */
export async function logView(route, job) {
  const { query } = route;
  const host = query.host ?? job.failed_host ?? job.hosts[0];
  const evidence = host === job.failed_host ? (job.diagnosis?.evidence ?? []).map(({ line }) => line) : [];
  const href = (line) => jobHref(job.reference, "logs", { host, fold: query.fold, line });
  const ask = (parameters) => route.get(["jobs", job.address, "log-rows"], { host, fold: query.fold, ...parameters });
  const view = h("div.log", { tabindex: 0, role: "region", "aria-label": `Log of ${host}`, onscroll, onkeydown });
  const results = h("div.log.results", { tabindex: 0, role: "region", "aria-label": "Matching lines", hidden: true });
  const position = h("span");
  let rows = []; // The window. Each row has its `element`.
  let total = 0; // The number of lines in the whole log.
  let finished = false; // Whether the job has ended.
  let following = false; // Whether the reader is at the end, so that new lines scroll into view.
  let searches = 0; // Numbers the searches, so that a late answer to an earlier one is dropped.
  let searched = null; // Once a search has reached the log's end: how many lines it has read, and how many matched.
  let queue = Promise.resolve(); // Resolves when the last change of the window is done.
  let waiting = 0; // How many changes are not done yet.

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
    element.classList.toggle("target", holds(+query.line));
    element.classList.toggle("cited", evidence.some(holds));
    return { ...row, element };
  }

  /** Add a stretch at one end, drop rows at the other, and keep what the reader sees where it is. */
  function add(page, atEnd) {
    ({ total, finished } = page);
    const fresh = page.rows;
    // These two rows meet. If they are states of one progress bar, they are folded into one below.
    const [before, after] = atEnd ? [rows.at(-1), fresh[0]] : [fresh.at(-1), rows[0]];
    const anchor = rows.find((row) => row.element.offsetTop >= view.scrollTop && row !== before && row !== after);
    const offset = anchor && anchor.element.offsetTop - view.scrollTop;
    if (before?.is_unfinished && before.bar === after?.bar) {
      fresh[atEnd ? 0 : fresh.length - 1] = { ...after, first: before.first };
      (atEnd ? rows.pop() : rows.shift()).element.remove();
    }
    const added = fresh.map(rendered);
    if (!rows.length) view.replaceChildren();
    view[atEnd ? "append" : "prepend"](...added.map((row) => row.element));
    rows = atEnd ? [...rows, ...added] : [...added, ...rows];
    const dropped = atEnd ? rows.splice(0, Math.max(rows.length - MAX_ROWS, 0)) : rows.splice(MAX_ROWS);
    for (const row of dropped) row.element.remove();
    for (const each of [view, results]) each.style.setProperty("--digits", String(total).length);
    if (following) view.scrollTop = view.scrollHeight;
    else if (anchor?.element.isConnected) view.scrollTop = anchor.element.offsetTop - offset;
    if (!rows.length) patch(view, empty("No output", h("p", finished ? "This host printed nothing." : "Lines appear here as the job prints them.")));
    updateFooter();
  }

  const lastLine = () => rows.at(-1)?.line ?? 0;
  const updateFooter = () => patch(position, count(total, "line"), !finished && following && !query.q && h("span.status.in_progress", "Following"));

  /** Replaces the window with the rows around a line, or for null with the log's end. */
  async function jump(line) {
    const page = await ask(line ? { first: Math.max(line - CONTEXT_LINES, 1) } : {});
    if (line && !page.rows.length) return jump(null);
    rows = [];
    following = !line;
    add(page, true);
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
    const below = view.scrollHeight - view.scrollTop - view.clientHeight;
    following = below < 4 && lastLine() >= total;
    updateFooter();
    const atEnd = below < EDGE_PX && lastLine() < total;
    if (waiting || !(atEnd || (view.scrollTop < EDGE_PX && rows[0].first > 1))) return;
    const { first, bar } = rows[0];
    const back = bar == null ? STRETCH_LINES : FOLDED_STRETCH_LINES;
    const stretch = atEnd ? { first: lastLine() + 1 } : { first: Math.max(first - back, 1), last: first - 1, keep: "last" };
    inTurn(async () => add(await ask(stretch), atEnd)).then(onscroll, showTrouble);
  }

  /** Adds a running job's new lines. If the window is further up, only the count of lines is refreshed. */
  async function follow() {
    if (lastLine() < total && !following) {
      ({ total, finished } = await ask({ first: 1, last: 0 }));
      return updateFooter();
    }
    const page = await ask({ first: lastLine() + 1 });
    const fellBehind = page.rows.length && page.rows.at(-1).line < page.total;
    return following && fellBehind ? jump(null) : add(page, true);
  }

  /** Ends any search, and jumps to a line, or for null to the end. */
  function go(line) {
    box.querySelector("input").value = "";
    route.setQuery({ q: null, line: line > 1 ? line : null });
    search();
    inTurn(() => jump(line)).then(onscroll, showTrouble);
  }

  function onkeydown(event) {
    if (event.key !== "Home" && event.key !== "End") return;
    event.preventDefault();
    go(event.key === "Home" ? 1 : null);
  }

  /** Shows the lines from `first` on that hold the query's text, after the `found` ones. With no text, shows the log. */
  async function search(first = 1, found = 0) {
    const turn = ++searches;
    const text = query.q;
    searched = null;
    view.hidden = !!text;
    results.hidden = !text;
    updateFooter();
    if (!text) return following && scrollToLine(null);
    const page = await route.get(["jobs", job.address, "log-search"], { host, q: text, first });
    if (turn !== searches) return;
    if (first === 1) results.replaceChildren();
    results.querySelector(".more")?.remove();
    for (const row of page.rows) {
      const element = logRow(row, href(row.line), marked(row.text, text));
      element.firstChild.tabIndex = 0;
      element.onclick = () => getSelection().isCollapsed && (location.hash = href(row.line));
      results.append(element);
    }
    found += page.rows.length;
    const more = () => search(page.next, found).catch(showTrouble);
    results.append(h("div.more", { role: "status" }, page.next
      ? [`${count(found, "matching line")} up to line ${(page.next - 1).toLocaleString("en")}`, h("button", { onclick: more }, "Find more")]
      : found ? count(found, "matching line") : "No line holds this text. Try fewer words, or another host."));
    if (page.next && !page.rows.length) more();
    if (page.next) return;
    searched = { lines: Math.max(page.total, page.rows.at(-1)?.line ?? 0), found };
    await searchNewLines();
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
    go(+query.line || null);
  }

  const box = searchBox("Search the log", query.q, setSearch);
  const toolbar = h("div.toolbar", box,
    job.hosts.length > 1 && select("Host", job.hosts.map((each) => [each, each]), host,
      (chosen) => (location.hash = jobHref(job.reference, "logs", { host: chosen, q: query.q, fold: query.fold }))),
    checkbox("Fold progress bars", query.fold !== "0", setFolding),
    h("span.spacer"),
    h("input.go", { type: "text", inputmode: "numeric", placeholder: "Go to line", "aria-label": "Go to line",
      onchange: ({ target }) => /^\d{1,15}$/.test(target.value) && go(+target.value) }),
    h("button", { onclick: () => go(1) }, "Start"), h("button", { onclick: () => go(null) }, "End"),
    h("a.button", { href: apiUrl(["jobs", job.address, "log-file"], { host }), download: true }, icon("download"), "Download"));

  const target = /^\d{1,15}$/.test(query.line) ? +query.line : null;
  await jump(target);
  await search();
  route.onMount(() => {
    scrollToLine(target);
    onscroll();
    if (!finished) live(route.signal, () => inTurn(follow).then(searchNewLines).then(() => !finished)).catch(showTrouble);
  });
  return h("section.card.logs", toolbar, view, results, h("footer", position));
}

/** Returns the pieces of a text, with each match of `wanted` in a <mark>. */
function marked(text, wanted) {
  const pattern = new RegExp(`(${wanted.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i");
  return text.split(pattern).map((piece, index) => (index % 2 ? h("mark", piece) : piece));
}
