// Every request that the console makes. A failure is an Error whose message can be shown.

import { askForKey, key } from "./key.js";

const STATS_TIMEOUT_MS = 10_000;

export async function fetchStats() {
  const signal = AbortSignal.timeout(STATS_TIMEOUT_MS);
  return (await request("stats", { signal, cache: "no-store" })).json();
}

export async function transcribe(fields, signal) {
  const body = new FormData();
  for (const [name, value] of Object.entries(fields)) if (value) body.append(name, value);
  body.append("response_format", "verbose_json");
  return (await request("v1/audio/transcriptions", { method: "POST", body, signal })).json();
}

/** Yields the chunks of an answer. The last one holds the usage. */
export async function* streamChat(fields, signal) {
  const response = await request("v1/chat/completions", {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ ...fields, stream: true, stream_options: { include_usage: true } }),
    signal,
  });
  let isComplete = false;
  for await (const line of lines(response.body)) {
    if (!line.startsWith("data:")) continue;
    const data = line.slice("data:".length).trim();
    if (data === "[DONE]") {
      isComplete = true;
      continue;
    }
    const chunk = JSON.parse(data);
    if (chunk.error) throw new Error(chunk.error.message);
    yield chunk;
  }
  if (!isComplete) throw new Error("The connection was lost before the answer ended.");
}

/** Ends quietly if the connection breaks: the caller knows what a whole stream ends with. */
async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) return;
    const finished = (unfinished + value).split("\n");
    unfinished = finished.pop();
    yield* finished;
  }
}

async function request(path, options) {
  const sentKey = key;
  const headers = { ...options.headers, ...(sentKey && { Authorization: `Bearer ${sentKey}` }) };
  const response = await fetch(path, { ...options, headers }).catch((cause) => {
    throw new Error("The server cannot be reached.", { cause });
  });
  if (response.ok) return response;
  if (response.status === 401) askForKey(sentKey);
  const reply = await response.json().catch(() => null); // A proxy's errors are not JSON.
  throw new Error(reply?.error?.message ?? `The server answered with status ${response.status}.`);
}
