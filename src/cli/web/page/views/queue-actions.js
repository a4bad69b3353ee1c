// Changing a queue and its messages.

import { path, post } from "../api.js";
import { act, ask } from "../dialogs.js";
import { h } from "../dom.js";
import { counted } from "../format.js";
import { action, field } from "../parts.js";

const LATECOMERS = "Any that arrive before you confirm are included.";

export const isDead = (queue) => queue.endsWith(".dead");

export function setPaused(queue, paused) {
  return act(async () => {
    await post(path`/queues/${queue}/settings`, { paused: paused || "default" });
    return `${paused ? "Paused" : "Resumed"} ${queue}.`;
  });
}

function parseTags(lines) {
  const pair = (line) => {
    const at = line.indexOf("=");
    if (at < 0) throw new Error(`Write the tag ${line} as KEY=VALUE.`);
    return [line.slice(0, at), line.slice(at + 1)];
  };
  return Object.fromEntries(lines.map(pair));
}

export function enqueue(knownQueue) {
  async function change({ queue = knownQueue, body, tags, priority, ...texts }) {
    const given = Object.fromEntries(Object.entries(texts).filter(([, text]) => text.trim()));
    const lines = tags
      .split(/\r?\n/)
      .map((line) => line.trim())
      .filter(Boolean);
    const message = { body, tags: parseTags(lines), priority: Number(priority), ...given };
    const { id } = await post(path`/queues/${queue}/messages`, message);
    return id ? `Enqueued ${id}.` : "Dropped as a duplicate: the queue has seen this key.";
  }
  ask(
    { title: knownQueue ? `Enqueue on ${knownQueue}` : "Enqueue", verb: "Enqueue", change },
    !knownQueue && field("Queue", "queue", { required: true, pattern: "(?!\\.\\.?$).*" }),
    field("Body", "body", { tag: "textarea", rows: 6 }),
    field("Tags", "tags", { tag: "textarea", rows: 2, placeholder: "KEY=VALUE, one on each line" }),
    h(
      "div.pairs",
      field("Priority", "priority", { type: "number", placeholder: "0" }),
      field("Delay", "delay", { placeholder: "such as 90s" }),
      field("Group", "group"),
      field("Dedup key", "key"),
    ),
  );
}

/** Buttons for one `{ id }`, for `{ ids }`, or for all of a `queue` that passes a `filter`. */
export function actionsOn(name, target, afterwards) {
  const { selection, words, suffix, note } = describe(target);
  const caution = () => note && h("p", note);
  const send = async (verb, done, more) => {
    const { count, missed } = await post(`${path`/queues/${name}`}/${verb}`, {
      ...selection,
      ...more,
    });
    afterwards();
    const rest = missed.length > 0 ? ` ${missed.length} had been claimed or had gone.` : "";
    return `${done} ${counted(count, "message")}${more ? ` to ${more.to}` : ""}.${rest}`;
  };
  const retry = () =>
    ask(
      { title: `Retry ${words}?`, verb: "Retry", change: () => send("retry", "Retried") },
      h(
        "p",
        "Each goes to the end of ",
        h("b", name.replace(/\.dead$/, "")),
        ", and starts again at attempt 1.",
      ),
      caution(),
    );
  const move = () =>
    ask(
      { title: `Move ${words}`, verb: "Move", change: ({ to }) => send("move", "Moved", { to }) },
      field("To the queue", "to", {
        required: true,
        hint: "Each goes to its end, and starts again at attempt 1.",
      }),
      caution(),
    );
  const remove = () =>
    ask(
      {
        title: `Delete ${words}?`,
        verb: "Delete",
        isDangerous: true,
        change: () => send("delete", "Deleted"),
      },
      h("p", "This takes from ", h("b", name), " for good. Claimed messages stay."),
      caution(),
    );
  const label = (verb) => `${verb} ${suffix}`.trim();
  return [
    isDead(name) && action(label("Retry"), retry),
    action(label("Move"), move),
    action(label("Delete"), remove, { kind: "risky" }),
  ];
}

function describe({ id, ids, filter, queue }) {
  if (id) return { selection: { ids: [id] }, words: "this message", suffix: "" };
  if (ids) return { selection: { ids }, words: counted(ids.length, "message"), suffix: ids.length };
  const [kind, text] = Object.entries(filter)[0];
  if (!text) {
    const present = counted(queue.ready + queue.delayed + queue.behind, "message");
    const note = `It has ${present} now. ${LATECOMERS}`;
    return { selection: { all: true }, words: "all messages", suffix: "all", note };
  }
  const words = `every message with ${text}${kind === "prefix" ? "*" : ""}`;
  return { selection: { [kind]: parseTags([text]) }, words, suffix: "all found", note: LATECOMERS };
}
