// Numbers, times and users' bytes, as text.

// Control characters but for the tab and the line's end, and those that reverse its direction.
const STEERING = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]|\r(?!\n)/g;
const JSON_TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[[{]\s*[\]}]|[[\]{},:]|[^\s[\]{},:"]+/g;
const USERS_VALUES = ['"input"', '"result"', '"value"'];
const COLOUR_CODE = /\x1b\[[0-9;]*[mK]/g;
const DEEPEST_INDENT = 20;
const DUMPED_BYTES = 4096;

export function visible(text) {
  return text.replace(STEERING, (character) => `\\u{${character.charCodeAt(0).toString(16)}}`);
}

const whole = new Intl.NumberFormat("en");
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

export const number = (value) => whole.format(value);
export const compact = (value) => short.format(value);
export const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

export function size(bytes) {
  if (bytes < 1024) return `${bytes} B`;
  const [divisor, unit] = bytes < 2 ** 20 ? [1024, "KiB"] : [2 ** 20, "MiB"];
  return `${(bytes / divisor).toFixed(1)} ${unit}`;
}

export function duration(seconds) {
  if (seconds < 1) return seconds > 0 ? `${Math.round(seconds * 1000)}ms` : "0s";
  if (seconds < 10) return `${Math.round(seconds * 10) / 10}s`;
  return inUnits(Math.round(seconds)).slice(0, 2).join(" ");
}

/** In full, as `lq config` takes it. */
export function exactly(seconds) {
  return Number.isInteger(seconds) && seconds > 0 ? inUnits(seconds).join("") : `${seconds}s`;
}

function inUnits(seconds) {
  const counts = [seconds / 86400, (seconds / 3600) % 24, (seconds / 60) % 60, seconds % 60];
  return counts.map(Math.floor).flatMap((count, at) => (count ? [count + "dhms"[at]] : []));
}

export const secondsBetween = (start, end) => (new Date(end) - new Date(start)) / 1000;

export function relative(time, now) {
  const seconds = Math.round(secondsBetween(now, time));
  if (seconds === 0) return "now";
  return seconds < 0 ? `${duration(-seconds)} ago` : `in ${duration(seconds)}`;
}

const local = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

export const moment = (time) => local.format(new Date(time));
export const firstLine = (text) => withoutColours(text?.split("\n", 1)[0] ?? "");

export const withoutColours = (text) => text.replace(COLOUR_CODE, "");

const nesting = (token) => "{[".includes(token) - "}]".includes(token);

/** JSON is indented token by token, since parsing it would round numbers and reorder keys. */
export function readable(text) {
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const newLine = () => "\n" + "  ".repeat(Math.min(depth, DEEPEST_INDENT));
  const indent = (token) => {
    depth += nesting(token);
    if (nesting(token) > 0 || token === ",") return token + newLine();
    if (nesting(token) < 0) return newLine() + token;
    return token === ":" ? ": " : token;
  };
  return text.match(JSON_TOKEN).map(indent).join("");
}

export const fromBase64 = (text) => Uint8Array.from(atob(text), (it) => it.charCodeAt(0));
export const hex = (bytes) => Array.from(bytes, (it) => it.toString(16).padStart(2, "0")).join(" ");

export function hexDump(bytes) {
  const lines = [];
  for (let at = 0; at < Math.min(bytes.length, DUMPED_BYTES); at += 16) {
    const row = bytes.subarray(at, at + 16);
    const letters = String.fromCharCode(...row.map((it) => (it >= 32 && it < 127 ? it : 46)));
    lines.push(`${at.toString(16).padStart(6, "0")}  ${hex(row).padEnd(47)}  ${letters}`);
  }
  return lines.join("\n") + (bytes.length > DUMPED_BYTES ? "\n…" : "");
}

/** The bytes that the API gives as `NAME`, `NAME_base64`, or either with `_preview`. */
export function bytesOf(item, name) {
  const isCut = !(name in item || `${name}_base64` in item);
  const key = isCut ? `${name}_preview` : name;
  return key in item
    ? { isCut, text: item[key] }
    : { isCut, bytes: fromBase64(item[`${key}_base64`]) };
}

/** Turns users' values in an answer into strings of their JSON, which parsing then cannot alter. */
export function quoteValues(text) {
  const [tokens, kept] = [text.match(JSON_TOKEN), []];
  for (let at = 0; at < tokens.length; at++) {
    kept.push(tokens[at]);
    if (tokens[at] !== ":" || !USERS_VALUES.includes(tokens[at - 1])) continue;
    const start = at + 1;
    let depth = 0;
    do depth += nesting(tokens[++at]);
    while (depth > 0);
    kept.push(JSON.stringify(tokens.slice(start, at + 1).join("")));
  }
  return kept.join("");
}

/** A value that `quoteValues` has kept, or its bytes or preview. Null if there is none. */
export function valueOf(item, name) {
  if (`${name}_base64` in item) return hexDump(fromBase64(item[`${name}_base64`]));
  return item[name] === "null" ? null : (item[name] ?? item[`${name}_preview`]);
}

/** A command's arguments, quoted as a shell would need them. */
export function commandLine(words) {
  const quote = (word) =>
    /^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
  return words.map((word) => quote(wordAsText(word))).join(" ");
}

export function wordAsText(word) {
  return typeof word === "string" ? word : new TextDecoder().decode(fromBase64(word.base64));
}
