// The chat panel: one conversation, streamed.

import { streamChat } from "./api.js";
import { offerAttachments, setAttachments, thumbnail } from "./attachments.js";
import { byId, counted, duration, instantiate, setOptions, swapButtons } from "./dom.js";

const form = byId("chat-form");
const modelMenu = byId("chat-model");
const adapterMenu = byId("adapter");
const conversation = byId("conversation");
const message = byId("message");
const send = byId("send");
const stop = byId("stop");

let models = [];
let history = [];
let answering = null; // The AbortController of the answer under way.

export function offerChatModels(offered) {
  models = offered;
  byId("chat-absent").hidden = models.length > 0;
  form.hidden = byId("new-chat").hidden = send.disabled = models.length === 0;
  setOptions(modelMenu, models.map((model) => model.name));
  offerAdapters();
}

function offerAdapters() {
  const chosen = models.find((model) => model.name === modelMenu.value);
  const adapters = chosen?.adapters ?? [];
  offerAttachments(chosen?.abilities.includes("see") ?? false);
  setOptions(adapterMenu, ["", ...adapters], "None");
  adapterMenu.disabled = adapters.length === 0;
}

/** Keeps the newest text in view, unless the reader has scrolled away from it. */
function following(change) {
  const { scrollHeight, scrollTop, clientHeight } = conversation;
  change();
  if (scrollHeight - scrollTop - clientHeight < 48) scrollToEnd();
}

function scrollToEnd() {
  conversation.scrollTop = conversation.scrollHeight;
}

function addTurn(role, speaker, text = "") {
  const turn = instantiate("turn-template");
  turn.root.classList.add(role);
  turn.speaker.textContent = speaker;
  turn.content.textContent = text;
  conversation.append(turn.root);
  return turn;
}

/** Writes an answer into `turn` as it comes, and returns a line about its speed. */
async function receive(turn, fields, signal) {
  const sentAt = performance.now();
  let firstAt, finishReason, tokens;
  for await (const { choices, usage } of streamChat(fields, signal)) {
    tokens = usage?.completion_tokens ?? tokens;
    for (const { delta, finish_reason } of choices) {
      firstAt ??= performance.now(); // The server sends nothing until it has a token.
      finishReason = finish_reason ?? finishReason;
      following(() => {
        if (delta.content) turn.content.append(delta.content);
        if (delta.reasoning_content) {
          turn.thinking.hidden = false;
          turn.reasoning.append(delta.reasoning_content);
        }
      });
    }
  }
  const seconds = (performance.now() - firstAt) / 1000;
  const facts = [
    `first token in ${duration(firstAt - sentAt)}`,
    // The first token's time is the prompt's, so the rate leaves it out.
    tokens > 1 && seconds > 0 && `${((tokens - 1) / seconds).toFixed(1)} tokens/s`,
    counted(tokens, "token"),
    finishReason === "length" && "cut at the token limit",
  ];
  return facts.filter(Boolean).join(" · ");
}

async function ask(text) {
  const earlier = history; // "New chat" replaces the list, and this turn must not join the new one.
  const images = setAttachments([]);
  const parts = images.map((url) => ({ type: "image_url", image_url: { url } }));
  const question = { role: "user", content: parts.length ? [...parts, { type: "text", text }] : text };
  const fields = {
    model: adapterMenu.value || modelMenu.value,
    messages: [...earlier, question],
    temperature: byId("temperature").valueAsNumber,
    max_tokens: byId("max-tokens").valueAsNumber || null,
  };
  addTurn("user", "You", text).images.append(...images.map((url) => thumbnail(url)));
  const turn = addTurn("assistant", [modelMenu.value, adapterMenu.value].filter(Boolean).join(" + "));
  turn.root.setAttribute("aria-busy", "true");
  scrollToEnd();

  answering = new AbortController();
  swapButtons(send, stop);
  let note = "", failure = "";
  try {
    note = await receive(turn, fields, answering.signal);
  } catch (error) {
    if (answering.signal.aborted) note = "stopped";
    else failure = error.message;
  }
  answering = null;
  swapButtons(stop, send);
  turn.root.removeAttribute("aria-busy");
  following(() => {
    turn.note.textContent = note;
    turn.error.textContent = failure;
  });

  // Many templates demand that roles alternate, so a question joins the history only with its answer.
  const content = turn.content.textContent;
  if (failure && !message.value) {
    message.value = text;
    setAttachments(images);
  } else if (content && !failure) earlier.push(question, { role: "assistant", content });
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = message.value;
  if (answering || send.disabled || !text.trim()) return;
  message.value = "";
  ask(text);
});

message.addEventListener("keydown", (event) => {
  // While an input method is composing, Enter only confirms a character.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});

modelMenu.addEventListener("change", offerAdapters);
stop.addEventListener("click", () => answering?.abort());

byId("new-chat").addEventListener("click", () => {
  answering?.abort();
  history = [];
  conversation.replaceChildren();
  message.focus();
});
