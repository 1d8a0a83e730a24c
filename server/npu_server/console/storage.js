// What outlasts a reload. It all stays in this browser, apart for each address of the console.
//
// Settings are short texts, written at once, so that even the last keystroke is kept. Records may
// hold photos, which only IndexedDB has room for.

import { byId, setOptions } from "./dom.js";

const SCOPE = `npuserve ${location.pathname}`;
const otherTabs = new BroadcastChannel(SCOPE);

function warn() {
  byId("unsaved").hidden = false;
}

function withSettings(use) {
  try {
    return use(localStorage);
  } catch {
    warn();
  }
}

export const setting = (name) => withSettings((all) => all.getItem(`${SCOPE} ${name}`)) ?? null;

/** Null removes it. */
export function setSetting(name, value) {
  const item = `${SCOPE} ${name}`;
  withSettings((all) => (value === null ? all.removeItem(item) : all.setItem(item, value)));
}

/** Makes a field a setting. */
export function remember(field) {
  field.value = setting(field.id) ?? field.value;
  field.addEventListener("input", () => setSetting(field.id, field.value));
  return field;
}

/** Fills a menu that is remembered. Its choice returns when the server offers it again. */
export function offer(menu, values) {
  setOptions(menu, values, setting(menu.id) ?? menu.value);
}

const database = new Promise((resolve, reject) => {
  const opening = indexedDB.open(SCOPE, 1);
  opening.onupgradeneeded = () => {
    for (const kind of ["chats", "transcripts"]) {
      opening.result.createObjectStore(kind, { keyPath: "id" });
    }
  };
  opening.onsuccess = () => resolve(opening.result);
  opening.onerror = () => reject(opening.error);
});

/** Gives the request's result once it is on disk. A failure is shown, and gives undefined. */
async function transact(kind, mode, request) {
  try {
    const transaction = (await database).transaction(kind, mode);
    const pending = request(transaction.objectStore(kind));
    await new Promise((oncomplete, onabort) => Object.assign(transaction, { oncomplete, onabort }));
    return pending.result;
  } catch {
    warn();
  }
}

export const loadRecords = async (kind) =>
  (await transact(kind, "readonly", (store) => store.getAll())) ?? [];

export async function saveRecord(kind, record) {
  await transact(kind, "readwrite", (store) => store.put(record));
  otherTabs.postMessage({ kind, id: record.id });
}

export async function deleteRecord(kind, id) {
  await transact(kind, "readwrite", (store) => store.delete(id));
  otherTabs.postMessage({ kind, id });
}

/** Calls `listener(id, record)` when another tab saves one, or with no record if it deletes one. */
export function onRecordChanged(kind, listener) {
  otherTabs.addEventListener("message", async ({ data }) => {
    if (data.kind !== kind) return;
    listener(data.id, await transact(kind, "readonly", (store) => store.get(data.id)));
  });
}
