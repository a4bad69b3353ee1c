// The list of runs.

import { get, now, withQuery } from "../api.js";
import { h } from "../dom.js";
import { duration, firstLine, relative, secondsBetween } from "../format.js";
import { badge, clipped, empty, field, grid, heading, here, pager, runLink } from "../parts.js";
import { searchForm, tagLinks, when, workOf } from "../parts.js";

const STATES = ["ready", "running", "waiting", "blocked", "done", "failed", "cancelled"];
const FILTERS = ["state", "workflow", "queue", "match", "since", "until"];

export function runs({ query }) {
  const filter = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));

  function controls() {
    const stateLink = (state) =>
      h(
        "a",
        { href: here({ state, after: null }), "aria-current": state === query.state && "page" },
        state ?? "all",
      );
    const input = (label, name, placeholder) =>
      field(label, name, { value: query[name], placeholder });
    return [
      heading("Runs"),
      h("nav.tabs.states", { "aria-label": "States" }, [undefined, ...STATES].map(stateLink)),
      searchForm(
        "Filter",
        input("Workflow", "workflow"),
        input("Queue", "queue"),
        input("Tag", "match", "KEY=VALUE"),
        input("Since", "since", "2h, or a time"),
        input("Until", "until", "30m, or a time"),
        h("input", { type: "hidden", name: "state", value: query.state }),
      ),
    ];
  }

  function nothing(page) {
    if (page.next)
      return empty("None of the runs that were looked at matches, and there are older ones.");
    if (query.after || Object.values(filter).some(Boolean)) return empty("No run matches.");
    return empty(
      "There are no runs yet. Start a task or a workflow, or a command:",
      "lq submit -- sleep 5",
      "lq runs work",
    );
  }

  return {
    title: "Runs",
    load: () => get("/runs", { ...filter, after: query.after }),
    show: (page) => [
      controls(),
      page.length > 0 ? runGrid(page) : nothing(page),
      pager(page, query, "after", "Older"),
    ],
    showFailure: (problem) => [controls(), problem],
  };
}

export const tagsOf = (run) => tagLinks(run.tags, (match) => withQuery("/runs", { match }));
export const took = (run) =>
  run.finished_at && duration(secondsBetween(run.started_at, run.finished_at));

export function runGrid(runs) {
  return grid(runs, (run) => run.id, [
    ["Run", (run) => runLink(run.id), "lead.name"],
    ["State", (run) => badge(run.state)],
    ["Workflow", (run) => h("span.clipped", workOf(run)), "wide.modest"],
    ["Detail", (run) => clipped(circumstances(run) ?? firstLine(run.outcome)), "wide.ample"],
    ["Started", (run) => when(run.started_at), "number"],
    ["Took", took, "number"],
  ]);
}

/** What there is to say of a run that has not finished. */
export function circumstances(run) {
  const until = run.due_at && relative(run.due_at, now());
  if (run.signal) return `for the signal ${run.signal}${until ? `, giving up ${until}` : ""}`;
  if (until) return `goes on ${until}`;
  if (run.state === "waiting") return "for another run";
  if (run.state === "ready" && run.workflow === "lq.script") return "for lq runs exec to resume";
  if (run.needs_worker) return "no worker can execute it";
  if (run.state === "running" && run.command?.host) return `on ${run.command.host}`;
  return run.step && `in ${run.step}`;
}
