// What needs attention, and then every queue.

import { get, path, withQuery } from "../api.js";
import { chartColumns } from "../charts.js";
import { h } from "../dom.js";
import { counted, number } from "../format.js";
import { action, badge, count, empty, field, grid, heading, pager, queueLink } from "../parts.js";
import { runsLink, searchForm, section } from "../parts.js";
import { enqueue } from "./queue-actions.js";

const SHOWN_CONCERNS = 6;
const MOST_OF_A_KIND = 50;
const QUEUES_A_PAGE = 30;
const MOST_COUNTED_FAILURES = 100;

export function overview({ query }) {
  async function load() {
    const [concerns, queues, runQueues, newestRun] = await Promise.all([
      get("/attention"),
      get("/queues", { search: query.search, after: query.after, limit: QUEUES_A_PAGE }),
      get("/run-queues", { after: query.runs_after, limit: QUEUES_A_PAGE }),
      get("/runs", { limit: 1 }),
    ]);
    const names = (list) => list.map((queue) => queue.name);
    const samples = await get("/samples", { queue: names(queues), run_queue: names(runQueues) });
    // A dead queue sorts after its origin, and so can be on a later page.
    const later = names(queues)
      .map((name) => `${name}.dead`)
      .filter((name) => queues.next && name > queues.next && !name.endsWith(".dead.dead"));
    const deadQueues = await Promise.all(later.map((name) => get(path`/queues/${name}`)));
    return { deadQueues, concerns, queues, runQueues, samples, hasRuns: newestRun.length > 0 };
  }

  function show({ deadQueues, concerns, queues, runQueues, samples, hasRuns }) {
    const isNarrowed = Boolean(query.search || query.after);
    const top = heading(
      "Overview",
      action("Enqueue", () => enqueue()),
    );
    if (queues.length === 0 && !isNarrowed && !hasRuns) return [top, firstSteps()];
    const search = searchForm("Find", field("Name", "search", { value: query.search }));
    return [
      top,
      section("Needs attention", attention(concerns)),
      hasRuns &&
        section(
          "Queues of runs",
          runQueueGrid(runQueues, samples.run_queues),
          pager(runQueues, query, "runs_after"),
        ),
      (queues.length > 0 || isNarrowed) &&
        section(
          "Queues",
          (isNarrowed || queues.next) && search,
          queues.length > 0
            ? queueGrid(queues, deadQueues, samples.queues)
            : empty("No queue has such a name."),
          pager(queues, query),
        ),
    ];
  }

  return { title: "Overview", load, show };
}

function firstSteps() {
  return empty(
    "This store has no messages and no runs yet. Add some, and they will appear here:",
    "echo hello | lq enqueue jobs     # a message",
    "lq submit -- sleep 5             # a command",
    "lq runs work                     # a worker for it",
  );
}

function attention(concerns) {
  if (concerns.length === 0) return h("p.calm", "Nothing needs attention.");
  const list = (some) => h("ul.concerns", some.map(concern));
  const rest = concerns.slice(SHOWN_CONCERNS);
  const kinds = [...Map.groupBy(concerns, (it) => it.kind).values()];
  const isCut = kinds.some((some) => some.length >= MOST_OF_A_KIND);
  return [
    list(concerns.slice(0, SHOWN_CONCERNS)),
    rest.length > 0 &&
      h("details", h("summary", `${isCut ? "At least " : ""}${rest.length} more`), list(rest)),
  ];
}

function concern({ kind, queue, run_queue, count, workflows }) {
  const [name, items] = [queue ?? run_queue, counted(count, queue ? "message" : "run")];
  const waiting = queue
    ? path`/queues/${queue}`
    : withQuery("/runs", { state: "ready", queue: run_queue });
  const atLeast = count >= MOST_COUNTED_FAILURES ? "At least " : "";
  const lacking =
    workflows.length > 0 ? `, and no worker knows ${workflows.map(workInWords).join(", ")}` : "";
  const [level, label, text, href = waiting] = {
    blocked_runs: [
      "failed",
      "Blocked",
      `${items} in ${name}`,
      withQuery("/runs", { state: "blocked", queue: name }),
    ],
    failed_runs: [
      "failed",
      "Failed",
      `${atLeast}${items} begun in the last day`,
      "/runs?state=failed&since=24h",
    ],
    dead_letters: ["failed", "Dead letters", `${items} in ${name}`],
    no_worker: ["blocked", "No worker", `${items} ready in ${name}${lacking}`],
    growing: ["blocked", "Growing", `${name} has gained ${items} within about a minute`],
    paused: ["paused", "Paused", `${items} held in ${name}`],
  }[kind];
  return h(
    "li",
    { key: `${kind}/${queue}/${run_queue}` },
    h("a", { href }, h(`span.badge.${level}`, label), h("span", text)),
  );
}

const workInWords = (name) => (name === "lq.command" ? "commands (start lq runs work)" : name);

const depth = (queue) => queue.ready + queue.claimed + queue.delayed + queue.behind;

/** A dead queue is a cell in the row of its origin, where that is on the page too. */
function queueGrid(queues, deadQueues, samples) {
  const byName = new Map([...queues, ...deadQueues].map((queue) => [queue.name, queue]));
  const originOf = ({ name }) =>
    name.endsWith(".dead") && byName.get(name.slice(0, -".dead".length));
  const isFolded = (queue) => originOf(queue) && !isFolded(originOf(queue));
  const dead = ({ name }) => {
    const queue = byName.get(`${name}.dead`);
    return queue && depth(queue)
      ? h("a.alarm", { href: path`/queues/${queue.name}` }, number(depth(queue)))
      : count(0);
  };
  return grid(
    queues.filter((queue) => !isFolded(queue)),
    (queue) => queue.name,
    [
      ["Queue", (queue) => [queueLink(queue.name), " ", queue.paused && badge("paused")], "lead"],
      ["Ready", (queue) => count(queue.ready + queue.behind), "number"],
      ["Claimed", (queue) => count(queue.claimed), "number"],
      ["Delayed", (queue) => count(queue.delayed), "number"],
      ["Dead", dead, "number"],
      ...chartColumns((queue) => samples[queue.name]),
    ],
  );
}

function runQueueGrid(queues, samples) {
  const column = (title, state) => {
    const cell = (queue) =>
      queue[state] ? runsLink({ state, queue: queue.name }, number(queue[state])) : count(0);
    return [title, cell, "number"];
  };
  return grid(queues, (queue) => queue.name, [
    [
      "Queue",
      (queue) => [
        runsLink({ queue: queue.name }, queue.name),
        " ",
        queue.paused && badge("paused"),
      ],
      "lead",
    ],
    column("Ready", "ready"),
    column("Running", "running"),
    column("Waiting", "waiting"),
    column("Blocked", "blocked"),
    ...chartColumns((queue) => samples[queue.name]),
  ]);
}
