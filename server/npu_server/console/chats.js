// The chats that this browser keeps, and the list of them.

import { byId, instantiate } from "./dom.js";
import { newChat, titleOf } from "./history.js";
import { deleteRecord, loadRecords, saveRecord, setSetting, setting } from "./storage.js";

const sidebar = byId("chats");
const toggle = byId("show-chats");

export const chats = new Map((await loadRecords("chats")).map((chat) => [chat.id, chat]));
export let current = chats.get(setting("chat")) ?? newChat({ system: setting("system") ?? "" });

export const draftOf = (chat) => setting(`draft ${chat.id}`) ?? "";

export function setDraft(chat, text) {
  setSetting(`draft ${chat.id}`, text || null);
  if (!chat.turns.length) save(chat); // Its draft is its title, and all that makes it worth keeping.
}

export function save(chat) {
  if (!titleOf(chat, draftOf(chat))) return discard(chat);
  chats.set(chat.id, chat);
  saveRecord("chats", chat);
  showList();
}

function discard(chat) {
  setSetting(`draft ${chat.id}`, null);
  if (chats.delete(chat.id)) deleteRecord("chats", chat.id);
  showList();
}

/** The list sends "open" and "delete", with the chat as their `detail`. */
export const list = byId("chat-list");

export function setCurrent(chat) {
  current = chat;
  setSetting("chat", chat.id);
  showSidebar(false);
  showList();
}

export function showList() {
  const rows = [...chats.values()].sort((a, b) => b.usedAt - a.usedAt).map((chat) => {
    const view = instantiate("chat-template");
    const title = titleOf(chat, draftOf(chat));
    const send = (name) => list.dispatchEvent(new CustomEvent(name, { detail: chat }));
    view.open.textContent = view.open.title = title;
    view.open.ariaCurrent = chat.id === current.id;
    view.open.addEventListener("click", () => send("open"));
    view.remove.ariaLabel = `Delete ${title}`;
    view.remove.addEventListener("click", () => {
      if (!confirm(`Delete “${title}”? This cannot be undone.`)) return;
      discard(chat);
      send("delete");
    });
    return view.root;
  });
  list.replaceChildren(...rows);
}

/** Only a narrow window hides it. */
function showSidebar(isShown) {
  toggle.ariaExpanded = sidebar.classList.toggle("shown", isShown);
}

toggle.addEventListener("click", () => showSidebar(toggle.ariaExpanded !== "true"));
