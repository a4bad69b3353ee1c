// Signalling, cancelling, retrying and forking a run.

import { get, path, post } from "../api.js";
import { ask } from "../dialogs.js";
import { draw, h } from "../dom.js";
import { number } from "../format.js";
import { action, field, session } from "../parts.js";

export function actionsOn(run, steps) {
  const canRetry = ["blocked", "failed", "cancelled"].includes(run.state);
  return [
    !run.finished_at && action("Signal", () => signal(run)),
    canRetry && action("Retry", () => retry(run), { kind: "primary" }),
    action("Fork", () => fork(run, steps)),
    !run.finished_at && action("Cancel", () => cancel(run), { kind: "risky" }),
  ];
}

function signal(run) {
  async function change({ name, value }) {
    const json = value.trim() || "null";
    try {
      JSON.parse(json);
    } catch ({ message }) {
      throw new Error(`The value is not JSON, in which text has double quotes: ${message}`);
    }
    // It goes as it was typed, since parsing would round long numbers.
    await post(
      path`/runs/${run.id}/signals`,
      `{"name": ${JSON.stringify(name)}, "value": ${json}}`,
    );
    return `Sent ${name}.`;
  }
  ask(
    { title: `Signal ${run.id}`, verb: "Send", change },
    field("Name", "name", {
      required: true,
      value: run.signal,
      hint: "It is kept until the run asks for it.",
    }),
    field("Value", "value", { tag: "textarea", rows: 4, placeholder: "JSON, or nothing" }),
  );
}

function cancel(run) {
  async function change({ force }) {
    await post(path`/runs/${run.id}/cancel`, { force: Boolean(force) });
    return `Cancelled ${run.id}.`;
  }
  ask(
    { title: `Cancel ${run.id}?`, verb: "Cancel the run", isDangerous: true, change },
    h(
      "p",
      "Its children are cancelled too. What it has done stays done, and its cleanup still runs.",
    ),
    h(
      "label.choice",
      h("input", { type: "checkbox", name: "force" }),
      "Interrupt an activity that has no timeout too",
    ),
  );
}

function retry(run) {
  const address = path`/runs/${run.id}/retry`;
  const plan = h("div.plan", { "aria-live": "polite" });
  let planned;

  async function showPlan(from) {
    const content = await get(address, { from, limit: 20 }).then(describePlan, (it) =>
      h("p.error", it.message),
    );
    if (from !== chosen.querySelector("input").value) return;
    planned = from;
    draw(plan, content, run.command && h("p", "The command runs again."));
  }

  async function change({ from }) {
    if (from !== planned) {
      await showPlan(from);
      throw new Error("Look at what will be done again, and then confirm.");
    }
    await post(address, { from: from ? Number(from) : null });
    return `${run.id} is ready again.`;
  }

  const chosen = field("From step", "from", {
    type: "number",
    min: 1,
    placeholder: "the one that ended it",
  });
  chosen.oninput = (event) => showPlan(event.target.value);
  ask({ title: `Retry ${run.id}`, verb: "Retry", change }, chosen, plan);
  showPlan("");
}

function describePlan({ count, steps }) {
  if (count === 0)
    return h("p", "No finished step will be done again. It goes on from where it stopped.");
  return [
    h("p", "These will be done again, and no earlier step will:"),
    h(
      "ol",
      steps.map((step) =>
        h("li", { value: step.number }, step.name, " ", h("span.faint", step.state)),
      ),
    ),
    count > steps.length && h("p", `And ${number(count - steps.length)} more.`),
    h(
      "p.faint",
      "A child that failed or was cancelled with it is retried too, if it is awaited again.",
    ),
  ];
}

function fork(run, steps) {
  async function change({ from, id }) {
    const copy = await post(path`/runs/${run.id}/fork`, { from: Number(from), id: id || null });
    session.go(path`/runs/${copy.id}`);
    return `Started ${copy.id}.`;
  }
  const hint = "The copy keeps the steps before this one, and does this one and the rest anew.";
  ask(
    { title: `Fork ${run.id}`, verb: "Fork", change },
    field("From step", "from", {
      type: "number",
      min: 1,
      required: true,
      value: steps.at(-1)?.number ?? 1,
      hint,
    }),
    field("The copy's id", "id", { placeholder: "a new UUID" }),
  );
}
