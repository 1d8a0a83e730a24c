// Polls the server, and hands what it reports to the panes.

import "./chat.js";
import "./dictation.js";
import "./panes.js";
import { fetchStats } from "./api.js";
import { byId, setText } from "./dom.js";
import { isAskingForKey } from "./key.js";
import { showModels } from "./models.js";
import { offerChatModels } from "./options.js";
import { offerRetrievalModels } from "./retrieval.js";
import { offerSpeechModels } from "./transcription.js";

const POLL_MS = 500;
const CONNECTION = {
  online: "Connected",
  locked: "Needs a key",
  starting: "The server is starting…",
  offline: "Not connected. Retrying…",
};

function showConnection(state) {
  document.body.dataset.connection = state;
  setText(byId("connection"), CONNECTION[state]);
}

async function refresh() {
  const stats = await fetchStats().catch((failure) => ({ failure }));
  if (stats?.failure?.code === "starting") return showConnection("starting");
  if (!stats?.models) return showConnection(isAskingForKey() ? "locked" : "offline");
  const ableTo = (ability) => stats.models.filter((model) => model.abilities.includes(ability));
  offerChatModels(ableTo("generate"));
  offerSpeechModels(ableTo("transcribe"));
  offerRetrievalModels(ableTo("embed"), ableTo("rerank"));
  showModels(stats.models);
  showConnection("online");
}

// The next poll is set only once this one has ended, so a slow server never has two.
async function poll() {
  try {
    if (isAskingForKey()) showConnection("locked");
    else if (!document.hidden) await refresh();
  } finally {
    setTimeout(poll, POLL_MS);
  }
}

poll();
