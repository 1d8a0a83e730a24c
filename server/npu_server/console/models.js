// The models pane: each model's state, memory, queue, batch and KV blocks.

import { post } from "./api.js";
import { byId, instantiate, setText } from "./dom.js";
import { count, counted, memory } from "./format.js";

const MOST_CELLS = 128; // A pool can have 100,000 blocks, so a cell may stand for many.
const RATE_WINDOW_MS = 2500;
const STATES = {
  unloaded: "Not loaded. Its first request loads it.",
  loading: "Loading…",
  loaded: "Loaded.",
  unloading: "Unloading, once its requests have finished.",
};

const ABILITIES = {
  generate: "text",
  see: "images",
  transcribe: "speech",
  embed: "embeddings",
  rerank: "reranking",
  classify: "labels",
  pool: "token vectors",
  forecast: "forecasts",
  detect: "detection",
  estimate_depth: "depth",
  draw: "making images",
};

let cards = [];

export function showModels(models) {
  if (cards.length !== models.length || cards.some((card, i) => card.name !== models[i].name)) {
    cards = models.map(newCard);
    byId("models").replaceChildren(...cards.map((card) => card.view.root));
  }
  const bytes = models.reduce((sum, model) => sum + model.memory_bytes, 0);
  const loaded = models.filter((model) => model.state === "loaded").length;
  const summary = `${count(loaded)} of ${counted(models.length, "model")} loaded`;
  setText(byId("memory"), `${summary}, with ${memory(bytes)} set aside for weights and caches.`);
  models.forEach((model, index) => {
    const card = cards[index];
    const { view } = card;
    setText(view.name, model.name);
    setText(view.abilities, model.abilities.map((name) => ABILITIES[name] ?? name).join(", "));
    setText(view.state, model.error ? "Not loaded." : STATES[model.state]);
    if (card.state !== model.state) card.failure = "";
    card.state = model.state;
    setText(view.error, model.error ?? card.failure);
    setText(view.toggle, ["loaded", "unloading"].includes(model.state) ? "Unload" : "Load");
    view.toggle.disabled = ["loading", "unloading"].includes(model.state);
    setText(view.memory, memory(model.memory_bytes));
    view.figures.hidden = model.state === "unloaded";
    setText(view.running, count(model.running));
    setText(view.waiting, count(model.waiting));
    view.waiting.classList.toggle("queued", model.waiting > 0);
    showRates(card, model);
    showBlocks(view, model);
    showBatch(view, model.batch);
  });
}

function newCard({ name }) {
  const card = { name, view: instantiate("model-template"), samples: [], failure: "" };
  card.view.toggle.addEventListener("click", () => {
    const path = card.state === "loaded" ? "models/unload" : "models/load";
    card.failure = "";
    post(path, { model: name }).catch(({ message }) => (card.failure = message));
  });
  return card;
}

function showRates(card, { prompt_tokens: prompt, generated_tokens: generated }) {
  const at = performance.now();
  // A sample above today's counts is from before the server restarted.
  const isUsable = (old) =>
    at - old.at < RATE_WINDOW_MS && old.prompt <= prompt && old.generated <= generated;
  card.samples = [...card.samples.filter(isUsable), { at, prompt, generated }];
  const [oldest] = card.samples;
  const rate = (tokens) => (at > oldest.at ? count((tokens * 1000) / (at - oldest.at)) : "–");
  setText(card.view.promptRate, rate(prompt - oldest.prompt));
  setText(card.view.generatedRate, rate(generated - oldest.generated));
}

function showBlocks(view, { kv_blocks: { total, held, cached }, preemptions }) {
  view.kv.hidden = total === 0;
  if (total === 0) return;
  const cells = Math.min(total, MOST_CELLS);
  if (view.blocks.childElementCount !== cells) {
    view.blocks.replaceChildren(...Array.from({ length: cells }, () => document.createElement("i")));
  }
  // Rounded up, so that one block in a large pool still shows.
  const cellsOf = (blocks) => Math.ceil((blocks * cells) / total);
  const heldEnd = cellsOf(held);
  const cachedEnd = Math.max(cellsOf(held + cached), heldEnd + Math.sign(cached));
  [...view.blocks.children].forEach((cell, index) => {
    cell.className = index < heldEnd ? "held" : index < cachedEnd ? "cached" : "free";
  });
  setText(view.total, `${count(total)} in all`);
  setText(view.held, `${count(held)} held`);
  setText(view.cached, `${count(cached)} cached`);
  setText(view.free, `${count(total - held - cached)} free`);
  setText(view.preemptions, preemptions ? counted(preemptions, "preemption") : "");
}

function showBatch(view, batch) {
  view.batch.hidden = batch.length === 0;
  view.rows.replaceChildren();
  for (const { phase, adapter, prompt_tokens, generated_tokens, blocks } of batch) {
    const row = view.rows.insertRow();
    row.dataset.phase = phase;
    const sizes = [prompt_tokens, generated_tokens, blocks].map(count);
    for (const text of [phase, adapter ?? "–", ...sizes]) row.insertCell().textContent = text;
  }
}
