// What several views are made of.

import { now, path, withQuery } from "./api.js";
import { h } from "./dom.js";
import {
  bytesOf,
  commandLine,
  hex,
  hexDump,
  moment,
  number,
  readable,
  relative,
} from "./format.js";

const CELL_CHARACTERS = 200;

/** `store` is what `/api/store` said. The app adds `go(address)`, `refresh()` and `redraw()`. */
export const session = { store: null };

/** The present address, with some of its parameters changed. */
export function here(changes) {
  const query = Object.fromEntries(new URLSearchParams(location.search));
  return withQuery(location.pathname, { ...query, ...changes });
}

export const canChange = () => session.store?.read_only === false;

/** A button that changes the store, and so is left out where nothing can be changed.
 * Its key keeps a refresh from turning it into another while it is being pressed. */
export function action(label, onclick, { kind, ...attributes } = {}) {
  const selector = kind ? `button.${kind}` : "button";
  return canChange() && h(selector, { type: "button", onclick, key: label, ...attributes }, label);
}

export function heading(title, ...actions) {
  return h("div.heading", h("h1", title), h("div.actions", actions));
}

export function section(title, ...content) {
  return h("section", { key: title, "aria-label": title }, h("h2", title), content);
}

export function empty(text, ...commands) {
  return h("div.empty", h("p", text), commands.length > 0 && h("pre", commands.join("\n")));
}

/**
 * Each column is `[title, cell, classes]`. On a phone a row becomes a card, whose cells are labelled
 * with the titles.
 */
export function grid(items, key, columns) {
  const kind = (classes) => (classes ? `.${classes}` : "");
  const cells = (item) =>
    columns.map(([title, cell, classes]) =>
      h(`td${kind(classes)}`, { "data-label": typeof title === "string" && title }, cell(item)),
    );
  const row = (item) => h("tr", { key: key(item) }, cells(item));
  const titles = columns.map(([title, , classes]) =>
    h(`th${kind(classes)}`, { scope: "col" }, title),
  );
  return h("table", h("thead", h("tr", titles)), h("tbody", items.map(row)));
}

/** Pairs of a name and its value. One that has no value is left out. */
export function facts(...pairs) {
  const given = pairs.filter(([, value]) => value && value.length !== 0);
  return h(
    "dl.facts",
    given.map(([name, value]) => h("div", { key: name }, h("dt", name), h("dd", value))),
  );
}

/** Links to the first page and the next. The browser's back button gives the one before. */
export function pager(page, query, name = "after", nextLabel = "Next page") {
  if (!query[name] && !page.next) return null;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    query[name] && h("a", { href: here({ [name]: null }) }, "First page"),
    page.next && h("a", { href: here({ [name]: page.next }), rel: "next" }, nextLabel),
  );
}

export function form(submit, ...children) {
  const onsubmit = (event) => {
    event.preventDefault();
    // A pasted name often comes with a space, which would make it another name. A body stays whole.
    const tidy = ([name, value]) => [name, name === "body" ? value : value.trim()];
    submit(Object.fromEntries([...new FormData(event.target)].map(tidy)), event.target);
  };
  return h("form", { onsubmit }, children);
}

/** A form whose fields become the parameters of the present address. */
export function searchForm(label, ...fields) {
  const search = (values) => session.go(withQuery(location.pathname, values));
  return h("div.search", { role: "search" }, form(search, fields, h("button", label)));
}

export function field(label, name, { hint, tag = "input", options, ...attributes } = {}) {
  const control = h(
    tag,
    { name, autocomplete: "off", spellcheck: "false", ...attributes },
    options,
  );
  return h("div.field", h("label", h("span", label), control), hint && h("small", hint));
}

export const badge = (word) => h(`span.badge.${word}`, word.replace("_", " "));
export const count = (value) => (value ? number(value) : h("span.faint", "0"));
export const when = (time) =>
  time && h("time", { datetime: time, title: moment(time) }, relative(time, now()));
export const atAndAgo = (time) =>
  time && [moment(time), " ", h("span.faint", `(${relative(time, now())})`)];
export const clipped = (text) => text && h("span.clipped", text.slice(0, CELL_CHARACTERS));
export const queueLink = (name) => h("a", { href: path`/queues/${name}` }, name);
export const runLink = (id) => id && h("a.id", { href: path`/runs/${id}` }, id);
export const runsLink = (filter, label) => h("a", { href: withQuery("/runs", filter) }, label);

/** Each tag leads to the others that have it. */
export function tagLinks(tags, address) {
  const link = ([key, value]) =>
    h("a.tag", { href: address(`${key}=${value}`) }, `${key}=${value}`);
  return Object.entries(tags).map(link);
}

export function workOf(run) {
  return run.command ? h("code", `$ ${commandLine(run.command.arguments)}`) : run.workflow;
}

/** It can be scrolled by keyboard. */
export const passage = (text) => h("pre", { tabindex: 0 }, text);

export function bytesInBrief(item, name) {
  const { text, bytes } = bytesOf(item, name);
  if (bytes) return [h("span.badge", "binary"), " ", hex(bytes.subarray(0, 24))];
  return text.slice(0, CELL_CHARACTERS).trim() || h("span.faint", text ? "blank" : "empty");
}

export function bytesInFull(item, name) {
  const { isCut, text, bytes } = bytesOf(item, name);
  return [
    bytes ? h("pre.dump", { tabindex: 0 }, hexDump(bytes)) : passage(readable(text)),
    isCut && h("p.faint", `This is the start of its ${number(item[`${name}_bytes`])} bytes.`),
  ];
}
