// The embeddings pane: it ranks some texts for a query, by their vectors or with a reranker.

import { post } from "./api.js";
import { announce, byId, copyOnClick, onSubmit } from "./dom.js";
import { counted, duration } from "./format.js";
import { offer, remember } from "./storage.js";

const form = byId("retrieval-form");
const [query, documents, embedder, reranker] = ["query", "documents", "embedder", "reranker"].map(
  (id) => remember(byId(id)),
);
const status = byId("retrieval-status");
const error = byId("retrieval-error");

let latest = null; // The server's reply.
let isRunning = false;

export function offerRetrievalModels(embedders, rerankers) {
  for (const [menu, models] of [[embedder, embedders], [reranker, rerankers]]) {
    offer(menu, models.map((model) => model.name));
    menu.closest(".row").hidden = models.length === 0;
    menu.closest(".row").querySelector("button").disabled = models.length === 0;
  }
  form.hidden = embedders.length + rerankers.length === 0;
  byId("retrieval-absent").hidden = !form.hidden;
}

const dot = (a, b) => a.reduce((sum, value, index) => sum + value * b[index], 0);

const METHODS = {
  async embed(texts) {
    const reply = await post("v1/embeddings", { model: embedder.value, input: [query.value, ...texts] });
    const [asked, ...vectors] = reply.data.map((each) => each.embedding);
    const scores = vectors.map((v) => dot(asked, v) / Math.sqrt(dot(asked, asked) * dot(v, v)));
    const about = `${embedder.value} · ${counted(asked.length, "dimension")}`;
    return { reply, scores, about, heading: "Cosine" };
  },
  async rerank(texts) {
    const fields = { model: reranker.value, query: query.value, documents: texts };
    const reply = await post("v1/rerank", fields);
    const scores = reply.results.toSorted((a, b) => a.index - b.index).map((r) => r.relevance_score);
    return { reply, scores, about: reranker.value, heading: "Score" };
  },
};

function showRanking(texts, scores, heading) {
  const rows = byId("ranking");
  byId("score-heading").textContent = heading;
  rows.replaceChildren();
  for (const index of [...texts.keys()].sort((a, b) => scores[b] - scores[a])) {
    const row = rows.insertRow();
    for (const text of [scores[index].toFixed(3), texts[index]]) row.insertCell().textContent = text;
  }
  byId("results").hidden = false;
}

onSubmit(form, async ({ submitter }) => {
  if (isRunning) return;
  const texts = documents.value.split("\n").filter((line) => line.trim());
  if (!texts.length) return announce(error, "Write at least one text.");
  const sentAt = performance.now();
  isRunning = true;
  error.textContent = "";
  status.textContent = "Working…";
  try {
    const { reply, scores, about, heading } = await METHODS[submitter.value](texts);
    latest = reply;
    showRanking(texts, scores, heading);
    announce(byId("results-note"), `${about} · ${duration(performance.now() - sentAt)}`);
  } catch (failure) {
    announce(error, failure.message);
  }
  status.textContent = "";
  isRunning = false;
});

// Enter would press the first button, even if it is hidden.
query.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit(form.querySelector("button:enabled"));
});

copyOnClick(byId("copy-reply"), () => JSON.stringify(latest));
