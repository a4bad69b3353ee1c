// Calls of the JSON API.

const PATIENCE_MS = 60_000;

export class Failure extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** A tag for template strings, which makes each value one segment of a path. */
export function path(strings, ...values) {
  return String.raw(strings, ...values.map(encodeURIComponent));
}

/** `address` with those `parameters` that have a value. An array repeats its name. */
export function withQuery(address, parameters = {}) {
  const pairs = Object.entries(parameters).flatMap(([name, it]) =>
    [it].flat().map((one) => [name, one]),
  );
  const query = String(new URLSearchParams(pairs.filter(([, value]) => (value ?? "") !== "")));
  return query ? `${address}?${query}` : address;
}

/** By how much the server's clock is ahead. Its `Date` has only seconds, so less is ignored. */
let skew = 0;

export const now = () => Date.now() + skew;

/** A list that has a further page comes with that one's `after` as its `next`. */
export async function get(address, parameters, prepare) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const [response, value] = await call(withQuery(address, parameters), { signal }, prepare);
  const link = response.headers.get("Link")?.match(/<(.*)>/)[1];
  if (link) value.next = new URL(link, location).searchParams.get("after");
  return value;
}

export async function post(address, body = {}) {
  const text = typeof body === "string" ? body : JSON.stringify(body);
  const headers = { "Content-Type": "application/json" };
  return (await call(address, { method: "POST", headers, body: text }))[1];
}

async function call(address, options, prepare = String) {
  let response, value;
  try {
    response = await fetch(`/api${address}`, options);
    value = JSON.parse(prepare(await response.text()));
  } catch {
    const doubt = options.method ? " The change may or may not have been made." : "";
    throw new Failure(0, `The server does not answer.${doubt}`);
  }
  const ahead = new Date(response.headers.get("Date")) - Date.now();
  skew = Math.abs(ahead) > 3000 ? ahead : 0;
  if (!response.ok) throw new Failure(response.status, value.message);
  return [response, value];
}
