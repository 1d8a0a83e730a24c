// The chat pane: it shows the current chat, and runs its questions.

import { receive } from "./answer.js";
import { chats, current, list, save, setCurrent, showList } from "./chats.js";
import { showDraft, takeQuestion } from "./composer.js";
import { byId, onSubmit, swapButtons } from "./dom.js";
import { forgetOlderHalf, forkOf, messagesOf, newAnswer, newChat, sentTurns } from "./history.js";
import { areOptionsValid, chosenModel, requestFields, speaker } from "./options.js";
import { onRecordChanged, saveRecord, setSetting } from "./storage.js";
import { turnView } from "./turn.js";

const DRAW_MS = 50;
const SAVE_MS = 1000;
const NEAR_END_PX = 48;

const conversation = byId("conversation");
const system = byId("system");
const send = byId("send");
const stop = byId("stop");

const answering = new Map(); // From a chat's id to the AbortController of its answer under way.
let views = [];
let isFollowing = true; // Until the reader scrolls away from the newest text.

const actions = {
  /** In place of the last turn. For an earlier one it starts a branch, so that nothing is lost. */
  ask(index, question) {
    if (!canAsk()) return;
    if (index < current.turns.length - 1) open(forkOf(current, index));
    const [replaced] = current.turns.splice(index);
    ask(question, replaced?.question === question ? replaced.answer : undefined);
  },
  forget() {
    if (!canAsk()) return;
    forgetOlderHalf(current);
    actions.ask(current.turns.length - 1, current.turns.at(-1).question);
  },
  recall() {
    current.forgotten = 0;
    save(current);
    update();
  },
  startOver() {
    if (!canAsk()) return;
    const { question } = current.turns.at(-1);
    startChat();
    ask(question);
  },
};

const canAsk = () => !answering.has(current.id) && areOptionsValid();

function open(chat) {
  setCurrent(chat);
  system.value = chat.system;
  showDraft();
  showTurns();
}

const startChat = () => open(newChat({ system: current.system }));

function showTurns() {
  views = current.turns.map((_, index) => turnView(current, index, actions));
  conversation.replaceChildren(...views.map((view) => view.root));
  update();
  scrollToEnd();
}

function update(changed = views) {
  const isBusy = answering.has(current.id);
  for (const view of changed) view.update(isBusy);
  if (isBusy) swapButtons(send, stop);
  else swapButtons(stop, send);
  if (isFollowing) scrollToEnd();
}

function scrollToEnd() {
  isFollowing = true;
  conversation.scrollTop = conversation.scrollHeight;
}

/** If the model then writes nothing, the `previous` answer to this question comes back. */
async function ask(question, previous) {
  const chat = current;
  const turn = { question, answer: newAnswer(speaker()) };
  const controller = new AbortController();
  const { seesImages } = chosenModel();
  chat.turns.push(turn);
  chat.usedAt = Date.now();
  const fields = { ...requestFields(), messages: messagesOf(chat, seesImages) };
  const hidesImages = !seesImages && sentTurns(chat).some((each) => each.question.images.length);
  answering.set(chat.id, controller);
  save(chat);
  showTurns();

  const draw = throttled(DRAW_MS, () => chat === current && update(views.slice(-1)));
  const keep = throttled(SAVE_MS, () => chats.get(chat.id) === chat && saveRecord("chats", chat));
  await receive(turn.answer, fields, () => [draw(), keep()], controller.signal);

  const { text, note, error, isFull } = turn.answer;
  if (!text && previous?.text) turn.answer = { ...previous, error, isFull };
  else if (hidesImages && !error) turn.answer.note = `${note} · this model did not see the images`;
  answering.delete(chat.id);
  if (chats.has(chat.id)) saveRecord("chats", chat);
  if (chat !== current) return;
  update();
  if (error || isFull) scrollToEnd();
}

/** A function that runs `act` after `ms`, once however often it is called meanwhile. */
function throttled(ms, act) {
  let timer = null;
  return () => {
    timer ??= setTimeout(() => {
      timer = null;
      act();
    }, ms);
  };
}

onSubmit(byId("composer"), () => {
  const question = canAsk() && takeQuestion();
  if (question) ask(question);
});

stop.addEventListener("click", () => answering.get(current.id)?.abort());

system.addEventListener("input", () => {
  current.system = system.value;
  setSetting("system", system.value); // For a chat that has nothing else to keep yet.
  save(current);
});

byId("new-chat").addEventListener("click", () => {
  startChat();
  byId("message").focus();
});

list.addEventListener("open", ({ detail: chat }) => open(chat));

list.addEventListener("delete", ({ detail: chat }) => {
  answering.get(chat.id)?.abort();
  if (chat === current) startChat();
});

// Otherwise this tab would later save its stale copy over the other's.
onRecordChanged("chats", (id, chat) => {
  if (answering.has(id)) return;
  if (chat) chats.set(id, chat);
  else chats.delete(id);
  if (id !== current.id) showList();
  else if (chat) open(chat);
  else startChat();
});

conversation.addEventListener("scroll", () => {
  const { scrollHeight, scrollTop, clientHeight } = conversation;
  isFollowing = scrollHeight - scrollTop - clientHeight < NEAR_END_PX;
});

// A pane that is hidden has no height to scroll, and the composer's height changes the chat's.
new ResizeObserver(() => isFollowing && scrollToEnd()).observe(conversation);

open(current);
