// The API key, and the form that asks for it.

import { byId, onSubmit } from "./dom.js";

const STORED_AS = "npuserve-api-key";
const form = byId("key-form");
const field = byId("key");

// The storage ends with the tab. Where a browser forbids it, the key ends with the page.
function withStorage(use) {
  try {
    return use(sessionStorage);
  } catch {
    return null;
  }
}

export let key = withStorage((storage) => storage.getItem(STORED_AS));

export const isAskingForKey = () => !form.hidden;

export function askForKey(refused) {
  if (refused !== key || isAskingForKey()) return; // A late answer to an earlier request.
  form.hidden = false;
  byId("key-reason").textContent = key
    ? "The server refused that key."
    : "This server needs an API key. Only this tab will remember it.";
  key = null;
  withStorage((storage) => storage.removeItem(STORED_AS));
  field.focus();
}

onSubmit(form, () => {
  key = field.value.trim();
  withStorage((storage) => storage.setItem(STORED_AS, key));
  form.reset();
  form.hidden = true;
});
