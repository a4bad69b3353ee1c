// The views that are one list each: workers, schedules and tables. And the help.

import { get, path, post } from "../api.js";
import { act, ask } from "../dialogs.js";
import { h } from "../dom.js";
import { exactly, moment, size } from "../format.js";
import { action, badge, bytesInBrief, bytesInFull, empty, facts, field, grid } from "../parts.js";
import {
  heading,
  pager,
  queueLink,
  runLink,
  runsLink,
  searchForm,
  section,
  when,
} from "../parts.js";

const SHOWN_NAMES = 5;

function list({ title, address, query, key, columns, nothing }) {
  return {
    title,
    load: () => get(address, { after: query.after }),
    show: (page) => [
      heading(title),
      page.length > 0 ? grid(page, key, columns) : nothing(),
      pager(page, query),
    ],
  };
}

/** One on each line, with most of a long list folded away. */
function several(names, show) {
  const [lines, rest] = [
    (some) => some.map((name) => h("div", show(name))),
    names.slice(SHOWN_NAMES),
  ];
  return [
    lines(names.slice(0, SHOWN_NAMES)),
    rest.length > 0 && h("details", h("summary", `${rest.length} more`), lines(rest)),
  ];
}

export function workers({ query }) {
  const takesRuns = (worker) => worker.workflows.length > 0;
  const queues = (worker) => {
    if (worker.queues.length === 0) return runsLink({}, "all queues of runs");
    return several(
      worker.queues,
      takesRuns(worker) ? (queue) => runsLink({ queue }, queue) : queueLink,
    );
  };
  return list({
    title: "Workers",
    address: "/workers",
    query,
    key: (worker) => `${worker.host} ${worker.pid} ${worker.started_at}`,
    columns: [
      ["Worker", (worker) => [worker.host, h("span.faint", ` pid ${worker.pid}`)], "lead"],
      ["Queues", queues, "labelled"],
      [
        "Workflows",
        (worker) => several(worker.workflows, (workflow) => runsLink({ workflow }, workflow)),
        "labelled",
      ],
      [
        "Working on",
        (worker) => several(worker.holds, takesRuns(worker) ? runLink : (id) => h("span.id", id)),
        "labelled",
      ],
      ["Started", (worker) => when(worker.started_at), "number"],
      ["Seen", (worker) => when(worker.last_seen_at), "number"],
    ],
    nothing: () =>
      empty(
        "No worker has been heard from in the last 10 seconds. Start one:",
        "python -m libqueue worker app.py   # tasks and workflows",
        "lq runs work                       # commands",
        "lq work jobs -- ./handle           # messages",
      ),
  });
}

export function schedules({ query }) {
  const what = ({ workflow, queue, input_preview }) => {
    if (workflow === "lq.command") return h("code", `$ ${input_preview}`);
    return workflow
      ? ["start ", runsLink({ workflow }, workflow)]
      : ["enqueue on ", queueLink(queue)];
  };
  const last = (it) =>
    it.workflow && it.last_id
      ? h("a", { href: path`/runs/${it.last_id}` }, when(it.last_at))
      : when(it.last_at);
  const next = ({ paused, next_at, upcoming }) =>
    paused
      ? badge("paused")
      : h(
          "details",
          h("summary", when(next_at)),
          upcoming.map((time) => h("div.faint", moment(time))),
        );
  return list({
    title: "Schedules",
    address: "/schedules",
    query,
    key: (schedule) => schedule.name,
    columns: [
      ["Schedule", (it) => it.name, "lead"],
      [
        "When",
        (it) => (it.cron ? [h("code", it.cron), " ", it.tz] : `every ${exactly(it.every_seconds)}`),
      ],
      ["What", what],
      ["Last", last, "unbroken.labelled"],
      ["Next", next, "unbroken.labelled"],
      ["", scheduleActions, "buttons"],
    ],
    nothing: () =>
      empty(
        "There are no schedules yet. Add one:",
        "lq schedule add nightly --cron '0 3 * * *' --start report",
      ),
  });
}

function scheduleActions({ name, paused }) {
  const [verb, done] = paused ? ["Resume", "Resumed"] : ["Pause", "Paused"];
  const toggle = () =>
    act(() => post(path`/schedules/${name}/${verb.toLowerCase()}`).then(() => `${done} ${name}.`));
  const change = () =>
    post(path`/schedules/${name}/trigger`).then(({ id }) => `Fired ${name}, which made ${id}.`);
  const trigger = () =>
    ask(
      { title: `Fire ${name} now?`, verb: "Trigger", change },
      h("p", "Its next time stays as it is."),
    );
  return h("div.actions", action(verb, toggle, { key: "toggle" }), action("Trigger", trigger));
}

export function tables({ query }) {
  return list({
    title: "Tables",
    address: "/tables",
    query,
    key: ({ name }) => name,
    columns: [["Table", ({ name }) => h("a", { href: path`/tables/${name}` }, name), "lead"]],
    nothing: () => empty("There are no tables yet. Add a row:", "lq table put prices apple 30"),
  });
}

export function table({ names: [name], query }) {
  const keyOf = (row) => ("key" in row ? `text ${row.key}` : row.key_base64);
  const value = (row) =>
    h("details", h("summary.clipped.body", bytesInBrief(row, "value")), bytesInFull(row, "value"));
  const columns = [
    ["Key", (row) => h("code.wrapped", row.key || bytesInBrief(row, "key")), "lead.name"],
    ["Value", value, "wide.widest"],
    ["Size", (row) => size(row.value_bytes), "number"],
  ];
  return {
    title: name,
    load: () => get(path`/tables/${name}/rows`, { prefix: query.prefix, after: query.after }),
    show: (page) => [
      heading([h("a", { href: "/tables" }, "Tables"), " / ", name]),
      searchForm("Search", field("Keys that start with", "prefix", { value: query.prefix })),
      page.length > 0 ? grid(page, keyOf, columns) : empty("There is no such row."),
      pager(page, query),
    ],
  };
}

export function help() {
  const show = () => [
    heading("Help"),
    section(
      "What this page can do",
      h(
        "p.prose",
        "It cannot create or edit a command, or write to anything whose name starts with lq. It can run a " +
          "command again, by a retry, a fork or a schedule's trigger, and it can feed your workers with " +
          "messages and signals. So give the token only to those who may do that, and start a server with " +
          "--read-only for the others.",
      ),
    ),
    section(
      "Keys",
      facts(
        ["1 to 6", "Go to a section"],
        ["/", "Search"],
        ["?", "This help"],
        ["Esc", "Close a dialog"],
      ),
    ),
    section(
      "For programs",
      h("p.prose", "All that you see here comes from a JSON API. Prometheus can read /metrics."),
      h("pre", `curl -H "Authorization: Bearer $TOKEN" ${location.origin}/api/queues`),
    ),
  ];
  return { title: "Help", load() {}, show };
}
