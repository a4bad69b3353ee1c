// A run's steps, the attempts that came before them, and its children, on one axis of time.

import { now, path } from "../api.js";
import { h } from "../dom.js";
import { duration, firstLine, secondsBetween } from "../format.js";
import { badge, grid, passage, workOf } from "../parts.js";

const THINNEST_BAR = 0.8;
const LONGEST_PLAIN_OUTCOME = 48;

export function timeline(run, { steps, underWay, history, children }) {
  const present = run.finished_at ?? new Date(now()).toISOString();
  const rows = inOrder(steps, underWay, history, children);
  const start = steps[0]?.number > 1 ? steps[0].started_at : run.started_at;
  const offset = (time) => Math.max(0, secondsBetween(start, time));
  const endOf = (row) => row.finished_at ?? present;
  const span = Math.max(0.001, ...rows.map((row) => offset(endOf(row))));

  const bar = (row) => {
    const [from, to] = [row.started_at, endOf(row)].map((time) => (100 * offset(time)) / span);
    const width = Math.max(to - from, THINNEST_BAR);
    const shape = {
      x: `${Math.min(from, 100 - width)}%`,
      width: `${width}%`,
      height: "100%",
      rx: 2,
    };
    const label = `from +${duration(offset(row.started_at))}`;
    return h("svg.bar", { role: "img", "aria-label": label }, h(`rect.${row.state}`, shape));
  };
  const columns = [
    ["#", (row) => row.number || null, "number.narrow"],
    ["Step", (row) => row.label, "lead.name"],
    rows.some((row) => row.branch) && ["Branch", (row) => row.branch || null, "number"],
    [
      "State",
      (row) => [badge(row.state), row.attempts > 1 && h("span.faint", ` ×${row.attempts}`)],
      "unbroken",
    ],
    [`Time (${duration(span)})`, bar, "span"],
    ["Took", (row) => duration(secondsBetween(row.started_at, endOf(row))), "number.took"],
    ["Outcome", outcome, "wide"],
  ];
  return h(
    "div.timeline",
    grid(rows, (row) => row.key, columns.filter(Boolean)),
  );
}

/** Steps stay in the journal's order. An attempt goes before its step, and a child after its start. */
function inOrder(steps, underWay, history, children) {
  const isSuperseded = (step) => underWay.some(({ number }) => number === step.number);
  const all = [...steps.filter((step) => !isSuperseded(step)), ...(steps.next ? [] : underWay)];
  const [first, last] = [steps[0]?.number ?? 1, steps.next ? steps.at(-1).number : Infinity];
  const isOnThePage = ({ step }) => step === 0 || (first <= step && step <= last);
  // The last attempt of a step that failed is the step's own row.
  const lastAttemptAt = (step) =>
    history.findLast(
      (it) =>
        it.name === step.name && it.outcome === step.outcome && [0, step.number].includes(it.step),
    );
  const repeated = steps.filter((step) => step.state === "failed").map(lastAttemptAt);
  let attempts = history.filter((attempt) => isOnThePage(attempt) && !repeated.includes(attempt));
  const rows = [];
  const addAttempts = (belongs) => {
    rows.push(...attempts.filter(belongs).map(attemptRow));
    attempts = attempts.filter((attempt) => !belongs(attempt));
  };
  const unplaced = new Map(children.map((child) => [child.id, child]));
  for (const step of all) {
    addAttempts((it) =>
      it.step ? it.step <= step.number : it.name === step.name && it.started_at >= step.started_at,
    );
    rows.push({
      ...step,
      key: `step ${step.number} ${step.branch} ${step.started_at}`,
      label: step.name,
    });
    const child = unplaced.get(step.outcome);
    if (unplaced.delete(step.outcome)) rows.push(childRow(child));
  }
  addAttempts(() => true);
  return rows;
}

function attemptRow({ number, step, name, ending, host, pid, ...attempt }) {
  const label = h("span.faint", { title: host && `In process ${pid} on ${host}` }, name);
  return { ...attempt, key: `attempt ${number}`, number: step, label, state: ending };
}

function childRow(child) {
  const { id, state, outcome, started_at, finished_at } = child;
  const label = ["↳ ", h("a", { href: path`/runs/${id}` }, workOf(child))];
  return { key: `child ${id}`, label, state, outcome, started_at, finished_at };
}

function outcome({ outcome: text }) {
  if (!text) return null;
  if (text.length <= LONGEST_PLAIN_OUTCOME && !text.includes("\n")) return h("code.wrapped", text);
  return h("details", h("summary.clipped", h("code", firstLine(text))), passage(text));
}
