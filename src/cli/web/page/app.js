// Chooses a view by the address, and keeps it fresh.
//
// A view is a function of `{ names, query }` that gives `{ title, load, show, every }`. `load` reads
// the API, and `show` turns what it read into elements. What they share lasts as long as the visit.

import { Failure, get, withQuery } from "./api.js";
import { draw, h } from "./dom.js";
import { visible } from "./format.js";
import { empty, field, form, session } from "./parts.js";
import { help, schedules, table, tables, workers } from "./views/lists.js";
import { overview } from "./views/overview.js";
import { claims, message, messages, settings } from "./views/queue.js";
import { run } from "./views/run.js";
import { runs } from "./views/runs.js";

const VIEWS = {
  "/": overview,
  "/queues/*": messages,
  "/queues/*/claims": claims,
  "/queues/*/settings": settings,
  "/queues/*/messages/*": message,
  "/runs": runs,
  "/runs/*": run,
  "/workers": workers,
  "/schedules": schedules,
  "/tables": tables,
  "/tables/*": table,
  "/help": help,
};
const SECTIONS = ["Overview", "Runs", "Workers", "Schedules", "Tables", "Help"];
const REFRESH_MS = 2000;
// A view that is slow to load is loaded less often, so that looking leaves the store to its workers.
const REST_AFTER_A_LOAD = 10;

const [header, trouble, main] = ["header", "trouble", "main"].map((id) =>
  document.getElementById(id),
);
const sectionPath = (name) => (name === "Overview" ? "/" : `/${name.toLowerCase()}`);

let visit, timer;
let loads = 0;

function openView() {
  const segments = location.pathname.replace(/(.)\/$/, "$1").split("/");
  // Names are at every other place, so a queue may be called "settings".
  const isName = (_, at) => at > 0 && at % 2 === 0;
  const view = VIEWS[segments.map((it, at) => (isName(it, at) ? "*" : it)).join("/")];
  const query = Object.fromEntries(new URLSearchParams(location.search));
  try {
    return view({ names: segments.filter(isName).map(decodeURIComponent), query });
  } catch {
    return { title: "Not found", load() {}, show: () => empty("There is no such page.") };
  }
}

function arrive() {
  visit = { view: openView(), address: location.pathname + location.search };
  document.title = `${visible(visit.view.title)} · libqueue`;
  main.setAttribute("aria-busy", "true");
  drawHeader();
  return refresh();
}

async function refresh() {
  clearTimeout(timer);
  const [thisLoad, began, { view }] = [++loads, performance.now(), visit];
  let outcome;
  try {
    const [store, data] = await Promise.all([session.store ?? get("/store"), view.load()]);
    outcome = { store, show: () => view.show(data) };
  } catch (failure) {
    if (!(failure instanceof Failure)) throw failure;
    outcome = { failure };
  }
  if (thisLoad !== loads) return;
  const rest = outcome.failure?.status === 0 ? 0 : REST_AFTER_A_LOAD * (performance.now() - began);
  timer = setTimeout(() => document.hidden || refresh(), Math.max(view.every ?? REFRESH_MS, rest));
  present(outcome);
}

function present({ store, show, failure }) {
  const isOutage = failure?.status === 0 || failure?.status >= 500;
  // The server that answers next may have another store, or other flags.
  session.store = failure && (isOutage || failure.status === 401) ? null : (store ?? session.store);
  draw(trouble, isOutage && h("p", failure.message, " Trying again…"));
  main.classList.toggle("stale", isOutage);
  if (!failure) visit.show = show;
  else if (failure.status === 401) visit.show = signIn;
  else if (!isOutage) visit.show = () => refusal(failure);
  if (!isOutage) drawHeader();
  if (!isOutage || !visit.show) redraw();
  main.removeAttribute("aria-busy");
}

function redraw() {
  draw(main, h("div", { key: visit.address }, visit.show?.()));
}

function refusal({ status, message }) {
  const problem = h("p.error", { role: "alert" }, message);
  const heading = h("h1", status === 404 ? "Not found" : visit.view.title);
  return visit.view.showFailure?.(problem) ?? [heading, problem];
}

function signIn() {
  const { token: wrong, ...query } = Object.fromEntries(new URLSearchParams(location.search));
  const enter = ({ token }) => location.replace(withQuery(location.pathname, { ...query, token }));
  return [
    h("h1", "Sign in"),
    h("p", "Open the address that ", h("code", "lq web"), " printed, or paste its token."),
    wrong && h("p.error", "That token is not the one that this server has."),
    form(enter, field("Token", "token", { type: "password" }), h("button.primary", "Sign in")),
  ];
}

function drawHeader() {
  const section = `/${location.pathname.split("/")[1].replace("queues", "")}`;
  const link = (name) =>
    h(
      "a",
      { href: sectionPath(name), "aria-current": sectionPath(name) === section && "page" },
      name,
    );
  const { location: place, read_only } = session.store ?? {};
  draw(
    header,
    h("a.brand", { href: "/" }, h("img", { src: "/page/icon.svg", alt: "" }), "libqueue"),
    h("nav", { "aria-label": "Sections" }, SECTIONS.map(link)),
    h("span.store", { title: place }, read_only && h("span.badge", "read only"), " ", place),
  );
}

async function go(address) {
  const isAnotherView = new URL(address, location).pathname !== location.pathname;
  history.replaceState({ scrollY }, "");
  if (address !== visit.address) history.pushState(null, "", address);
  await arrive();
  if (isAnotherView) scrollTo(0, 0);
  if (isAnotherView || document.activeElement === document.body)
    main.focus({ preventScroll: true });
}

addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='/']:not([download])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(link.getAttribute("href"));
});

addEventListener("keydown", (event) => {
  const isBusy = event.target.closest("input:not([type=checkbox]), textarea, select, dialog");
  if (isBusy || event.ctrlKey || event.metaKey || event.altKey) return;
  const [section, search] = [SECTIONS[event.key - 1], main.querySelector("[role=search] input")];
  if (section) go(sectionPath(section));
  else if (event.key === "?") go("/help");
  else if (event.key === "/" && search) search.focus();
  else return;
  event.preventDefault();
});

// The browser would scroll before the view has loaded.
history.scrollRestoration = "manual";
addEventListener("popstate", async ({ state }) => {
  document.querySelector("dialog")?.close();
  if (visit.address === location.pathname + location.search) return;
  await arrive();
  scrollTo(0, state?.scrollY ?? 0);
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());

Object.assign(session, { go, refresh, redraw });
arrive();
