// Shows the page that the address names. All of a page's state is in the address, so that links can be shared.
//
// An address is #/SECTION/NAME/TAB?QUERY. A page is an async function that takes a `route` and returns an
// element. The route has the address's `name`, `tab` and `query`, and also:
//   signal     is aborted when the reader leaves the page.
//   title      is for the page to set.
//   probe      is a cheap call that fails once the page may no longer be shown. The page may set another.
//   get        calls the service, until the signal is aborted.
//   onMount    takes a function to run once the element is in the document.
//   setQuery   changes the address's query without loading the page again.

import { api, ApiError, isLasting, post, showTrouble, withQuery } from "./api.js";
import { h } from "./dom.js";
import compare from "./pages/compare.js";
import diagnose from "./pages/diagnose.js";
import endpoint from "./pages/endpoints/endpoint.js";
import endpoints from "./pages/endpoints/list.js";
import experiment from "./pages/experiments/experiment.js";
import experiments from "./pages/experiments/list.js";
import job from "./pages/jobs/job.js";
import jobs from "./pages/jobs/list.js";
import models from "./pages/models/list.js";
import model from "./pages/models/model.js";
import pipelines from "./pages/pipelines/list.js";
import pipeline from "./pages/pipelines/pipeline.js";
import tunings from "./pages/tuning/list.js";
import tuning from "./pages/tuning/tuning.js";
import { icon } from "./widgets/icons.js";
import { command, empty } from "./widgets/layout.js";

// By the address's section: the page for an address without a name, and the page for one with a name.
const PAGES = new Map([
  ["jobs", { unnamed: jobs, named: job }],
  ["compare", { unnamed: compare }],
  ["pipelines", { unnamed: pipelines, named: pipeline }],
  ["tuning", { unnamed: tunings, named: tuning }],
  ["experiments", { unnamed: experiments, named: experiment }],
  ["models", { unnamed: models, named: model }],
  ["endpoints", { unnamed: endpoints, named: endpoint }],
  ["diagnose", { unnamed: diagnose }],
]);
const PROBE_MS = 3000;

const main = document.querySelector("main");
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
let leaving = new AbortController(); // Ends the requests and timers of the page in view.
let subject = null; // What the page in view is about. A change of tab or filter leaves it the same.
let shown = null; // The route of the page in view. It is null while one loads, and for a page that failed.
let scrollKey = null; // Where sessionStorage keeps the scroll position of this entry of the browser's history.

/** Loads the page for the current address, and puts it or its error in place of the last one. */
async function show() {
  shown = null;
  scrollKey = null;
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  leaving.abort();
  leaving = new AbortController();
  const { signal } = leaving;
  const [, path, search] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const [section, encodedName, tab] = (path || "jobs").split("/");
  const name = encodedName?.replaceAll("%2F", "/"); // A job may be named as KIND/NAME.
  const query = Object.fromEntries(new URLSearchParams(search));
  const mounted = [];
  let address = location.hash;
  const route = {
    name,
    tab,
    query,
    signal,
    title: "",
    probe: ["session"],
    get: (parts, parameters) => api(parts, parameters, { signal }),
    onMount: (callback) => mounted.push(callback),
    setQuery(changes) {
      Object.assign(query, changes);
      // A link changes the address some time before `hashchange` aborts the signal.
      // A search box's timer may fire in between.
      if (signal.aborted || location.hash !== address) return;
      history.replaceState(history.state, "", withQuery(`#/${path}`, query));
      address = location.hash;
    },
  };
  let content;
  let signedOut = false;
  try {
    if (section === "sign-in") return await signIn(query);
    const page = PAGES.get(section)?.[name ? "named" : "unnamed"];
    if (!page) throw new ApiError(404, "There is no such page.");
    content = await page(route);
    if (!signal.aborted) shown = route;
  } catch (error) {
    if (signal.aborted) return;
    if (!(error instanceof ApiError)) reportError(error);
    signedOut = error.status === 401;
    route.title = signedOut ? "Sign in" : "Not available";
    content = signedOut ? signInAdvice(section === "sign-in" && error.message) : failure(error);
    mounted.length = 0;
    if (signedOut && section !== "sign-in") localStorage.setItem("wanted", location.hash.slice(1));
  }
  if (signal.aborted) return;
  const focused = main.contains(document.activeElement) && document.activeElement.id;
  showTrouble(null);
  main.replaceChildren(content);
  document.title = `${route.title} · trainshed`;
  document.body.classList.toggle("signed-out", signedOut);
  for (const link of document.querySelectorAll(".top nav a")) {
    link.ariaCurrent = link.hash === `#/${section}` ? "page" : null;
  }
  if (subject !== null) (document.getElementById(focused) ?? main).focus({ preventScroll: true });
  const nextSubject = `${section}/${name}/${query.after}`;
  for (const callback of mounted) callback();
  restoreScroll(subject !== nextSubject);
  subject = nextSubject;
}

/** Goes back to where the reader was after Back or a reload, and to the top of a page that is new. */
function restoreScroll(isNewSubject) {
  if (!history.state) history.replaceState({ visit: Math.random() }, "");
  scrollKey = `scroll ${history.state.visit}`;
  const saved = sessionStorage.getItem(scrollKey);
  if (saved !== null) scrollTo(0, +saved);
  else if (isNewSubject) scrollTo(0, 0);
}

/** Notices a sign-out or a deletion on a page that has no reason to poll, such as a finished job's. */
async function probe() {
  if (!shown || document.hidden) return;
  try {
    await shown.get(shown.probe);
  } catch (error) {
    if (isLasting(error)) showTrouble(error);
  }
}

async function signIn({ ticket = "", next }) {
  try {
    await post(["session"], ticket);
  } catch (refusal) {
    // A used link does no harm in a browser that is signed in already.
    const isSignedIn = await api(["session"]).then(
      () => true,
      () => false,
    );
    if (!isSignedIn) throw refusal;
  }
  const wanted = next ?? localStorage.getItem("wanted") ?? "/jobs";
  localStorage.removeItem("wanted");
  location.replace(`#${wanted}`);
}

function signInAdvice(problem) {
  const advice = [
    problem && h("p.problem", problem),
    h("p", "This command opens a link that signs the browser in."),
    command("trainshed console"),
  ];
  return h("div.card.narrow", empty("Sign in from a terminal", advice));
}

function failure(error) {
  const mayPass = error.status !== 404;
  const actions = h(
    "div.actions",
    h("a.button", { href: "#/jobs" }, "All jobs"),
    mayPass && h("button", { onclick: show }, "Try again"),
  );
  return h("div.card.narrow", empty(error.message, mayPass && h("p", error.hint), actions));
}

function applyTheme() {
  const browsersTheme = prefersDark.matches ? "dark" : "light";
  document.documentElement.dataset.theme = localStorage.getItem("theme") ?? browsersTheme;
  dispatchEvent(new Event("themechange"));
}

function switchTheme() {
  const toDark = document.documentElement.dataset.theme === "light";
  if (toDark === prefersDark.matches) localStorage.removeItem("theme");
  else localStorage.setItem("theme", toDark ? "dark" : "light");
  applyTheme();
}

const signOut = () => api(["session"], {}, { method: "DELETE" }).then(show, showTrouble);

function settingButton(symbol, label, onclick) {
  return h("button.quiet", { id: symbol, onclick, title: label, "aria-label": label }, icon(symbol));
}

/** Makes the key "/" go to the page's search box, unless the reader is typing. */
function focusSearchOnSlash(event) {
  const search = main.querySelector("input[type=search]");
  if (event.key !== "/" || !search) return;
  if (event.target.matches("input[type=search], input[type=text], textarea")) return;
  event.preventDefault();
  search.select();
}

const settings = document.getElementById("settings");
settings.append(settingButton("theme", "Switch between light and dark", switchTheme));
settings.append(settingButton("leave", "Sign out", signOut));
document.getElementById("skip").onclick = () => main.focus();
addEventListener("keydown", focusSearchOnSlash);
addEventListener("hashchange", show);
addEventListener("pagegone", show);
history.scrollRestoration = "manual"; // The browser would scroll before the page has its content.
addEventListener("scroll", () => {
  if (scrollKey) sessionStorage.setItem(scrollKey, scrollY);
});
setInterval(probe, PROBE_MS);
document.addEventListener("visibilitychange", probe);
prefersDark.onchange = applyTheme;
applyTheme();
show();
