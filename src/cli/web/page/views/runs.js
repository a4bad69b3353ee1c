// The list of runs.

import { get, now, path, withQuery } from "../api.js";
import { h } from "../dom.js";
import { duration, firstLine, relative, secondsBetween } from "../format.js";
import { badge, clipped, empty, field, grid, heading, here, pager, runLink } from "../parts.js";
import { form, searchForm, session, tagLinks, when, workOf } from "../parts.js";

const STATES = ["ready", "running", "waiting", "blocked", "done", "failed", "cancelled"];
const FILTERS = ["state", "workflow", "queue", "match", "signal", "since", "until"];
const PAGE = 50;
/** The server looks at 1,000 runs for each request. */
const MOST_REQUESTS = 10;
const LOCAL_TIME = /^(\d{4}-\d\d-\d\d)(?:[ T](\d\d:\d\d(?::\d\d)?))?$/;

/** The API wants a zone, and the page shows local times. */
function withZone(text) {
  const [, day, time = "00:00"] = text?.match(LOCAL_TIME) ?? [];
  return (day && new Date(`${day}T${time}`).toJSON()) ?? text;
}

export function runs({ query }) {
  const filter = Object.fromEntries(FILTERS.map((name) => [name, query[name]]));

  async function load() {
    const found = Object.assign([], { next: query.after });
    const times = { since: withZone(query.since), until: withZone(query.until) };
    for (let asked = 0; asked < MOST_REQUESTS && found.length < PAGE; asked++) {
      const page = await get("/runs", {
        ...filter,
        ...times,
        after: found.next,
        limit: PAGE - found.length,
      });
      found.push(...page);
      found.next = page.next;
      if (!page.next) break;
    }
    return found;
  }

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
      heading(
        "Runs",
        form(
          ({ id }) => session.go(path`/runs/${id}`),
          h("input", {
            name: "id",
            required: true,
            "aria-label": "Go to a run",
            placeholder: "Go to a run by its id",
          }),
        ),
      ),
      h("nav.tabs.states", { "aria-label": "States" }, [undefined, ...STATES].map(stateLink)),
      searchForm(
        "Filter",
        input("Workflow", "workflow"),
        input("Queue", "queue"),
        input("Tag", "match", "KEY=VALUE"),
        input("Waits for", "signal", "a signal"),
        input("Since", "since", "2h, or 2030-01-31 09:00"),
        input("Until", "until", "30m, or a time"),
        h("input", { type: "hidden", name: "state", value: query.state }),
      ),
    ];
  }

  function nothing(page) {
    if (page.next) return null;
    if (query.after || Object.values(filter).some(Boolean)) return empty("No run matches.");
    return empty(
      "There are no runs yet. Start a task or a workflow, or a command:",
      "lq submit -- sleep 5",
      "lq runs work",
    );
  }

  return {
    title: "Runs",
    load,
    show: (page) => [
      controls(),
      page.length > 0 ? runGrid(page) : nothing(page),
      page.next &&
        page.length < PAGE &&
        h("p.faint", "The search has stopped after 10,000 runs. Older ones may match too."),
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
