// One queue: its messages, its claims and its settings, and one message of it.

import { get, path, post, withQuery } from "../api.js";
import { largeCharts } from "../charts.js";
import { act } from "../dialogs.js";
import { h } from "../dom.js";
import { duration, exactly, firstLine, number, size } from "../format.js";
import {
  action,
  atAndAgo,
  badge,
  bytesInBrief,
  bytesInFull,
  canChange,
  clipped,
} from "../parts.js";
import { empty, facts, field, form, grid, heading, pager, passage, queueLink } from "../parts.js";
import { here, searchForm, section, session, tagLinks, when } from "../parts.js";
import { actionsOn, enqueue, isDead, setPaused } from "./queue-actions.js";

const UUID = /^[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}$/i;

/** A view under the queue's heading, counts, charts and tabs. */
function tab(name, { load, show }) {
  let latest;
  const loadAll = async () => {
    const [queue, samples] = await Promise.all([
      get(path`/queues/${name}`),
      get("/samples", { queue: name }),
    ]);
    latest = { queue, series: samples.queues[name] };
    return load();
  };
  return {
    title: name,
    load: loadAll,
    show: (data) => [summary(latest), show(data, latest.queue)],
    showFailure: (problem) => latest && [summary(latest), show(null, latest.queue), problem],
  };
}

function summary({ queue, series }) {
  const { name, paused } = queue;
  const link = (label, rest) => {
    const href = path`/queues/${name}` + rest;
    return h(
      "a",
      {
        href,
        "aria-current":
          decodeURIComponent(location.pathname) === `/queues/${name}${rest}` && "page",
      },
      label,
    );
  };
  const total = (label, value) => [label, value !== null && number(value)];
  return [
    heading(
      [name, " ", paused && badge("paused")],
      action(paused ? "Resume" : "Pause", () => setPaused(name, !paused), { key: "toggle" }),
      action("Enqueue", () => enqueue(name)),
    ),
    h(
      "div.counts",
      facts(
        total("Ready", queue.ready),
        total("Claimed", queue.claimed),
        total("Delayed", queue.delayed),
        total("Behind in groups", queue.behind || null),
        total("Committed", queue.committed),
        total("Failed attempts", queue.failed),
      ),
    ),
    largeCharts(series),
    h(
      "nav.tabs",
      { "aria-label": "This queue" },
      link("Messages", ""),
      link("Claims", "/claims"),
      link("Settings", "/settings"),
      isDead(name)
        ? h("a", { href: path`/queues/${name.replace(/\.dead$/, "")}` }, "Its origin")
        : h("a", { href: path`/queues/${name}.dead` }, "Dead letters"),
    ),
  ];
}

/** What the search box means: an id, `KEY=VALUE`, or `KEY=START*`. */
function filterOf(search = "") {
  if (UUID.test(search.trim())) return { id: search.trim() };
  return search.endsWith("*") ? { prefix: search.slice(0, -1) } : { match: search };
}

export function messages({ names: [name], query }) {
  const selected = new Set();
  const filter = filterOf(query.search);
  const load = () => get(path`/queues/${name}/messages`, { ...filter, after: query.after });
  const choose = (some, isChosen) => {
    some.forEach(({ id }) => (isChosen ? selected.add(id) : selected.delete(id)));
    session.redraw();
  };
  const checkbox = (label, some) => {
    const checked = some.every(({ id }) => selected.has(id));
    return h("input", {
      type: "checkbox",
      "aria-label": label,
      checked,
      onchange: () => choose(some, !checked),
    });
  };

  function show(page, queue) {
    const placeholder = "kind=image, kind=im*, or an id";
    const search = searchForm(
      "Search",
      field("Tag or id", "search", { value: query.search, placeholder }),
    );
    if (!page) return h("div.toolbar", search);
    // Those that have left the page stay selected, or the buttons would turn into ones for all.
    const ids = [...selected];
    const target = ids.length > 0 ? { ids } : filter.id ? { id: filter.id } : { filter, queue };
    return [
      h(
        "div.toolbar",
        search,
        page.length > 0 && h("div.actions", actionsOn(name, target, afterAction)),
      ),
      page.length > 0 ? grid(page, ({ id }) => id, columns(page)) : nothing(),
      pager(page, query),
    ];
  }

  function afterAction() {
    if (selected.size === 0) session.go(here({ after: null }));
    selected.clear();
  }

  function nothing() {
    if (query.search) return empty("No unclaimed message matches.");
    return empty(
      query.after ? "There are no more messages." : "This queue has no unclaimed messages.",
    );
  }

  function columns(page) {
    const href = ({ id }) =>
      withQuery(path`/queues/${name}/messages/${id}`, { after: query.after });
    const lastFailure = (it) =>
      clipped(firstLine(it.failures.at(-1)?.cause ?? it.tags["lq.reason"]));
    return [
      canChange() && [
        checkbox("Select all", page),
        (it) => checkbox(`Select ${it.id}`, [it]),
        "check",
      ],
      [
        "Body",
        (it) => h("a.clipped.body", { href: href(it) }, bytesInBrief(it, "body")),
        "lead.wide",
      ],
      ["Tags", (it) => tagsOf(it).filter((tag) => !tag.textContent.startsWith("lq.reason="))],
      page.some(lastFailure) && ["Last failure", lastFailure, "wide"],
      page.some((it) => it.priority) && ["Priority", (it) => it.priority, "number"],
      ["Attempt", (it) => it.attempt, "number"],
      ["Size", (it) => size(it.body_bytes), "number"],
      ["Enqueued", (it) => when(it.enqueued_at), "number"],
      page.some((it) => it.due_at) && ["Due", (it) => when(it.due_at), "number"],
    ].filter(Boolean);
  }

  return tab(name, { load, show });
}

function tagsOf({ queue, tags, group }) {
  const all = group === null ? tags : { ...tags, "lq.group": group };
  return tagLinks(all, (search) => withQuery(path`/queues/${queue}`, { search }));
}

export function message({ names: [name, id], query }) {
  const address = path`/queues/${name}/messages/${id}`;
  const leave = () => session.go(path`/queues/${name}`);
  const title = [queueLink(name), " / ", h("span.id", id)];
  const failure = ({ at, host, pid, cause }) => [
    h("p", atAndAgo(at), `, in process ${pid} on ${host}`),
    passage(cause),
  ];
  const show = (it) => [
    heading(
      title,
      h(
        "a.button",
        { href: withQuery(`/api${address}/body`, { after: query.after }), download: true },
        "Download",
      ),
      actionsOn(name, { id }, leave),
    ),
    facts(
      ["Enqueued", atAndAgo(it.enqueued_at)],
      ["Due", atAndAgo(it.due_at)],
      ["Attempt", String(it.attempt)],
      ["Priority", String(it.priority)],
      ["Size", size(it.body_bytes)],
      ["Tags", tagsOf(it)],
    ),
    section("Body", bytesInFull(it, "body")),
    it.failures.length > 0 && section("Failures", it.failures.toReversed().map(failure)),
  ];
  const load = () => get(address, { after: query.after });
  return {
    title: `Message in ${name}`,
    load,
    show,
    showFailure: (problem) => [heading(title), problem],
  };
}

export function claims({ names: [name], query }) {
  const columns = [
    ["Message", (it) => h("span.id", it.id), "lead"],
    ["Holder", (it) => (it.receipt ? `receipt ${it.receipt}` : `process ${it.pid}`)],
    ["Host", (it) => it.host],
    ["Attempt", (it) => it.attempt, "number"],
    ["Claimed", (it) => when(it.claimed_at), "number"],
    [
      "Lease left",
      (it) => it.lease_left_seconds !== null && duration(it.lease_left_seconds),
      "number",
    ],
  ];
  return tab(name, {
    load: () => get(path`/queues/${name}/claims`, { after: query.after }),
    show: (page) =>
      page && [
        page.length > 0
          ? grid(page, ({ id }) => id, columns)
          : empty("Nobody holds a message of this queue."),
        pager(page, query),
      ],
  });
}

export function settings({ names: [name] }) {
  const address = path`/queues/${name}/settings`;

  /** Only what was edited is sent, since setting a default would replace the workers' own. */
  const save = (_, element) =>
    act(async () => {
      const edited = [...element.querySelectorAll("input")].filter(
        (it) => it.value !== it.defaultValue,
      );
      if (edited.length === 0) return "Nothing was changed.";
      await post(
        address,
        Object.fromEntries(edited.map((it) => [it.name, it.value.trim() || "default"])),
      );
      element.reset();
      return `Saved ${edited.map((it) => it.name).join(", ")}.`;
    });

  function show([specs, values]) {
    const input = ({ name, help }) => {
      const [text, forWorkers] = [name, `worker_${name}`].map((it) => settingAsText(values, it));
      // Only a setting that has not been set can differ for workers.
      const shown =
        forWorkers && forWorkers !== text
          ? { placeholder: `${text}; for workers, ${forWorkers}` }
          : { value: text };
      return field(name, name, { ...shown, hint: help, readonly: !canChange() });
    };
    return h(
      "div.settings",
      form(
        save,
        h("p.faint", "0 turns a setting off, and an empty field restores its default."),
        specs.map(input),
        h("div.actions", action("Save", null, { kind: "primary", type: "submit" })),
      ),
    );
  }

  return tab(name, {
    load: () => Promise.all([get("/settings"), get(address)]),
    show: (data) => data && show(data),
  });
}

function settingAsText(values, name) {
  if (`${name}_seconds` in values) return exactly(values[`${name}_seconds`]);
  return values[name]?.toString();
}
