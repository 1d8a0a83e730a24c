// Every request that the console makes.

import { askForKey, key } from "./key.js";

const STATS_TIMEOUT_MS = 10_000;
const PROXY_FAILURES = {
  413: "A proxy refused the request as too large (413).",
  502: "A proxy got no answer from the server (502).",
  503: "The server was not available (503).",
  504: "A proxy gave up waiting for the server (504).",
};

/** Its message can be shown. `code` is the server's, or "unreachable". */
export class Failure extends Error {
  constructor(message, code) {
    super(message);
    this.code = code;
  }
}

export async function fetchStats() {
  const signal = AbortSignal.timeout(STATS_TIMEOUT_MS);
  return (await request("stats", { signal, cache: "no-store" })).json();
}

export async function post(path, fields) {
  return (await request(path, asJson(fields))).json();
}

/** Yields the chunks of an answer. The last one holds the usage. */
export async function* streamChat(fields, signal) {
  const body = asJson({ ...fields, stream: true, stream_options: { include_usage: true } });
  for await (const event of events(await request("v1/chat/completions", { ...body, signal }))) {
    if (event === "[DONE]") return;
    yield event;
  }
  throw new Failure("The connection was lost before the answer ended.");
}

/** Gives `onSegment` each segment as it comes, and returns the language and the duration. */
export async function transcribe(fields, onSegment, signal) {
  const body = new FormData();
  const form = { ...fields, response_format: "verbose_json", stream: true };
  for (const [name, value] of Object.entries(form)) if (value) body.append(name, value);
  const response = await request("v1/audio/transcriptions", { method: "POST", body, signal });
  for await (const event of events(response)) {
    if (event.type === "transcript.text.done") return event;
    onSegment(event.segment);
  }
  throw new Failure("The connection was lost before the transcript ended.");
}

/** A browser's WebSocket can send no header, so the key goes as a subprotocol. */
export function openRealtime(model) {
  const url = new URL(`v1/realtime?${new URLSearchParams({ model })}`, location);
  url.protocol = url.protocol.replace("http", "ws");
  const escaped = key && encodeURIComponent(key).replaceAll("(", "%28").replaceAll(")", "%29");
  return new WebSocket(url, ["realtime", ...(key ? [`openai-insecure-api-key.${escaped}`] : [])]);
}

/** A browser does not tell a page why its WebSocket was refused. */
export function whyNoSocket() {
  const causes = "The server may be too busy, or a proxy may not pass WebSockets.";
  return fetchStats().then(
    () => new Failure(`The live connection was refused. ${causes}`),
    (failure) => failure,
  );
}

function asJson(fields) {
  const headers = { "Content-Type": "application/json" };
  return { method: "POST", headers, body: JSON.stringify(fields) };
}

/** Ends quietly if the connection breaks: the caller knows what a whole stream ends with. */
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const lines = (unfinished + value).split("\n");
    unfinished = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      const event = data === "[DONE]" ? data : JSON.parse(data);
      if (event.error) throw new Failure(event.error.message, event.error.code);
      yield event;
    }
  }
}

async function request(path, options) {
  const sentKey = key;
  const headers = { ...options.headers, ...(sentKey && { Authorization: `Bearer ${sentKey}` }) };
  const response = await fetch(path, { ...options, headers }).catch(async () => {
    throw await whyUnanswered(options);
  });
  if (response.ok) return response;
  if (response.status === 401) askForKey(sentKey);
  const { error } = (await response.json().catch(() => null)) ?? {}; // A proxy's is not JSON.
  const { status } = response;
  const fallback = PROXY_FAILURES[status] ?? `The server answered with status ${status}.`;
  throw new Failure(error?.message ?? fallback, error?.code);
}

/** A browser fails in the same way if the server is gone, and if it only cut off an upload. */
async function whyUnanswered({ body, signal }) {
  const isUp = body && (await fetch("health", { cache: "no-store", signal }).catch(() => false));
  return isUp
    ? new Failure("The connection broke before an answer came. The request may be too large.")
    : new Failure("The server could not be reached.", "unreachable");
}
