// Asking before a change, making it, and telling what came of it.

import { draw, h } from "./dom.js";
import { form, session } from "./parts.js";

const NOTICE_MS = 8000;

let noticeTimer;

function notify(text, isError) {
  const notice = document.getElementById("notice");
  draw(notice, h(isError ? "p.error" : "p", text));
  clearTimeout(noticeTimer);
  noticeTimer = setTimeout(() => draw(notice), NOTICE_MS);
}

/** Makes a change that needs no question. `change` gives the words that report it. */
export async function act(change) {
  try {
    notify(await change());
  } catch (failure) {
    notify(failure.message, true);
  }
  session.refresh();
}

/** Asks, and calls `change` with the form's values. If that fails, the form stays, with the cause. */
export function ask({ title, verb, isDangerous, change }, ...content) {
  const problem = h("p.error", { role: "alert" });
  const confirm = h(isDangerous ? "button.danger" : "button.primary", verb);
  const submit = async (values) => {
    confirm.disabled = true;
    try {
      notify(await change(values));
      dialog.close();
    } catch (failure) {
      draw(problem, failure.message);
    }
    confirm.disabled = false;
    session.refresh();
  };
  // With the focus on this, a second press of Enter destroys nothing.
  const leave = h(
    "button",
    { type: "button", autofocus: isDangerous, onclick: () => dialog.close() },
    "Go back",
  );
  const body = form(submit, h("h2", title), content, problem, h("div.actions", leave, confirm));
  const dialog = h("dialog", { "aria-label": title }, body);
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
