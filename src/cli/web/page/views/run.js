// One run: what it is, its timeline, and what it has emitted.

import { get, path } from "../api.js";
import { h } from "../dom.js";
import { duration, fromBase64, moment, quoteValues, readable, size, valueOf } from "../format.js";
import { withoutColours, wordAsText } from "../format.js";
import { atAndAgo, badge, facts, grid, heading, here, pager, passage, runLink } from "../parts.js";
import { runsLink, section, when, workOf } from "../parts.js";
import { actionsOn } from "./run-actions.js";
import { circumstances, runGrid, tagsOf, took } from "./runs.js";
import { timeline } from "./timeline.js";

const PAGE = 100;
const EVENT_PAGE = 200;
/** While it follows a run, the page keeps so many events, and so much of their text. */
const [KEPT_EVENTS, KEPT_CHARACTERS] = [1000, 1 << 20];

export function run({ names: [id], query }) {
  const address = path`/runs/${id}`;
  let events = [];
  let values;

  /** Unless the address names a place, it begins at the end, and then reads only what is new. */
  async function loadEvents() {
    const read = (after) => get(`${address}/events`, { after, limit: EVENT_PAGE }, quoteValues);
    if (query.events) return (events = await read(query.events));
    const last = events.at(-1)?.number;
    const page = await read(last ?? -EVENT_PAGE);
    // Another load may have overtaken this one.
    if (last === events.at(-1)?.number) events = newest([...events, ...page]);
    return page.next ? loadEvents() : events;
  }

  async function load() {
    // First, so that a finished run is never shown without its last steps and output.
    const info = await get(address);
    const part = (name, after) => get(`${address}/${name}`, { after, limit: PAGE });
    const stamp = `${info.started_at} ${info.finished_at}`;
    const [underWay, steps, history, children, signals, events, loaded] = await Promise.all([
      part("under-way"),
      part("steps", query.steps ?? -PAGE),
      part("history", query.history ?? -PAGE),
      part("children", query.children),
      part("signals"),
      loadEvents(),
      values?.stamp === stamp ? values : get(`${address}/values`, {}, quoteValues),
    ]);
    values = { ...loaded, stamp };
    return { info, underWay, steps, history, children, signals, events, values };
  }

  function show({ info, underWay, steps, history, children, signals, events, values }) {
    const valueSection = (title, name) => {
      const text = valueOf(values, name);
      const note =
        `${name}_preview` in values &&
        h("small", "A preview, since the value is pickled or large.");
      return text !== null && !info.command && section(title, passage(readable(text)), note);
    };
    const trouble = { failed: "Failure", blocked: "Why it is blocked" }[info.state];
    return [
      heading([h("span.id", id), " ", badge(info.state)], actionsOn(info, steps)),
      summary(info),
      trouble &&
        info.outcome &&
        section(trouble, h("div.alarming", passage(withoutColours(info.outcome)))),
      h("div.values", valueSection("Input", "input"), valueSection("Result", "result")),
      steps.length + underWay.length + history.length > 0 &&
        section(
          "Timeline",
          earlierAndLater("steps", steps, PAGE),
          scrolled(null, timeline(info, { steps, underWay, history, children })),
          earlierAndLater("history", history, PAGE, "attempts"),
        ),
      events.length > 0 && eventSection(info, events),
      children.length > 0 &&
        section("Children", runGrid(children), pager(children, query, "children")),
      signals.length > 0 && section("Signals not yet received", signalGrid(signals)),
    ];
  }

  /** Links for a list that is numbered from 1, and whose end is shown by default. */
  function earlierAndLater(name, page, length, noun = name) {
    const before = (page[0]?.number ?? 1) - 1;
    const link = (label, after) => h("a", { href: here({ [name]: after }) }, label);
    const links = [
      before > 0 && [
        link(`First ${noun}`, 0),
        link(`Earlier ${noun}`, Math.max(0, before - length)),
      ],
      page.next && link(`Later ${noun}`, page.next),
      query[name] && link(`Latest ${noun}`, null),
    ].filter(Boolean);
    return links.length > 0 && h("nav.pager", { "aria-label": `Pages of ${noun}` }, links);
  }

  function eventSection(info, events) {
    const pages = earlierAndLater(
      "events",
      events,
      Math.min(EVENT_PAGE, events.length),
      info.command ? "output" : "events",
    );
    const log = (content) => scrolled("log", content);
    if (info.command) return section("Output", pages, log(h("pre", output(events))));
    return section("Events", pages, log(eventGrid(events)));
  }

  return { title: id, load, show, every: 1000 };
}

/** The column is reversed, so that the browser keeps its end in view as it grows. */
const scrolled = (role, content) => h("div.log", { tabindex: 0, role }, content);

function newest(events) {
  let characters = 0;
  const fits = (event) => {
    const hasRoom = characters < KEPT_CHARACTERS;
    characters += JSON.stringify(event).length;
    return hasRoom;
  };
  return events.slice(-KEPT_EVENTS).reverse().filter(fits).reverse();
}

function summary(run) {
  const { directory, host, exit_status, cpu_seconds, peak_memory_bytes } = run.command ?? {};
  return facts(
    run.command
      ? ["Command", workOf(run)]
      : ["Workflow", runsLink({ workflow: run.workflow }, run.workflow)],
    ["Directory", directory && wordAsText(directory)],
    ["Now", circumstances(run)],
    ["Reason", run.state === "cancelled" && run.outcome],
    ["Parent", runLink(run.parent)],
    ["Queue", runsLink({ queue: run.queue }, run.queue)],
    ["Priority", run.priority],
    ["Group", run.group],
    ["Tags", tagsOf(run)],
    ["Started", atAndAgo(run.started_at)],
    ["Deadline", atAndAgo(run.deadline)],
    ["Took", took(run)],
    ["Host", host],
    ["Exit status", exit_status?.toString()],
    [
      "Used",
      peak_memory_bytes &&
        `${duration(cpu_seconds)} of CPU, ${size(peak_memory_bytes)} at the peak`,
    ],
  );
}

/** Each stream has a decoder of its own, since an event can end within a character. */
function output(events) {
  const decoders = { stdout: new TextDecoder(), stderr: new TextDecoder() };
  const piece = ({ number, name, at, value, value_base64 }) => {
    if (name === "restart")
      return h("span.restart", { key: number }, `It began again at ${moment(at)}.`);
    if (!Object.hasOwn(decoders, name)) return null;
    const bytes = value_base64
      ? fromBase64(value_base64)
      : new TextEncoder().encode(JSON.parse(value) ?? "");
    const text = decoders[name].decode(bytes, { stream: true });
    return h(`span.${name}`, { key: number }, withoutColours(text).replace(/\r\n?/g, "\n"));
  };
  return events.map(piece);
}

function eventGrid(events) {
  return grid(events, (event) => event.number, [
    ["Event", (event) => event.name, "lead"],
    ["Value", (event) => h("code.wrapped", valueOf(event, "value")), "widest"],
    [
      "Step",
      (event) =>
        event.step > 0 && `${event.step}${event.attempt > 1 ? `, attempt ${event.attempt}` : ""}`,
      "number",
    ],
    ["At", (event) => when(event.at), "number"],
  ]);
}

function signalGrid(signals) {
  return grid(signals, (signal) => `${signal.name} ${signal.sent_at}`, [
    ["Signal", (signal) => signal.name, "lead"],
    ["Value", (signal) => h("code.wrapped", signal.value), "widest"],
    ["Sent", (signal) => when(signal.sent_at), "number"],
  ]);
}
