// Talks to the server, and keeps track of whether it can be reached.

const ROOT = new URL("../", import.meta.url); // The application may be mounted under any path.
const TOKEN_KEY = `headway token ${ROOT.pathname}`;
const REQUEST_MILLISECONDS = 60_000;
const SILENT_STREAM_MILLISECONDS = 70_000; // The server sends a comment every 50 seconds.

/** `status` is 0 if the server did not answer. */
export class Problem extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  /** Whether the same request may work later. */
  get isPassing() {
    return [0, 401, 408, 429].includes(this.status) || this.status > 500;
  }
}

/** Its `state` is "connected", "lost" or "signed-out", and it fires "change". */
export const connection = Object.assign(new EventTarget(), { state: "connected" });

function report(state) {
  if (connection.state === state) return;
  connection.state = state;
  connection.dispatchEvent(new Event("change"));
}

export const saveToken = (token) => localStorage.setItem(TOKEN_KEY, token);
export const conversationPath = (id) => `api/conversations/${encodeURIComponent(id)}`;
export const turnPath = (id) => `api/turns/${encodeURIComponent(id)}`;

/** A reviewer must see, and send back, every digit of a long id. */
export function parse(text) {
  return JSON.parse(text, (_, value, context) => {
    const isLongInteger = typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source);
    return isLongInteger ? JSON.rawJSON(context.source) : value;
  });
}

async function request(path, { body, signal = AbortSignal.timeout(REQUEST_MILLISECONDS) } = {}) {
  const token = localStorage.getItem(TOKEN_KEY);
  const headers = {
    ...(token && { authorization: `Bearer ${token}` }),
    ...(body && { "content-type": "application/json" }),
  };
  let response;
  try {
    response = await fetch(new URL(path, ROOT), { method: body ? "POST" : "GET", body, headers, signal });
  } catch (error) {
    if (error.name !== "AbortError") report("lost");
    throw new Problem("The server cannot be reached.", 0);
  }
  report(response.status === 401 ? "signed-out" : response.status > 501 ? "lost" : "connected");
  if (response.ok) return response;
  const fallback = response.status === 413 ? "That is too large to send." : `The server answered ${response.status}.`;
  const { detail } = await response.json().catch(() => ({}));
  throw new Problem(typeof detail === "string" ? detail : fallback, response.status);
}

async function json(response) {
  try {
    return parse(await response.text());
  } catch {
    throw new Problem("The server's answer was cut off.", 0);
  }
}

export const get = async (path) => json(await request(path));
export const post = async (path, body = {}) => json(await request(path, { body: JSON.stringify(body) }));
export const blob = async (path) => (await request(path)).blob();

/** Calls `onEvent` for each server-sent event, until the stream ends. `EventSource` could not send the token. */
export async function follow(path, onEvent, signal) {
  const reader = (await request(path, { signal })).body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const watchdog = setTimeout(() => reader.cancel(), SILENT_STREAM_MILLISECONDS);
    const { value, done } = await reader.read().finally(() => clearTimeout(watchdog));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines) if (line.startsWith("data: ")) onEvent(parse(line.slice(6)));
  }
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

/** Runs `look` again and again, until `signal` aborts. A hidden tab looks less often. */
export async function poll(look, milliseconds, signal) {
  while (!signal?.aborted) {
    try {
      await look();
    } catch (error) {
      if (!(error instanceof Problem)) throw error; // A lost connection has its banner.
    }
    await pause(milliseconds);
    for (let waits = 0; document.hidden && waits < 15; waits++) await pause(1000);
  }
}
