// What the panes share. Text enters the page as text nodes, or else through markdown.js.

const COPIED_MS = 1500;

export const byId = (id) => document.getElementById(id);

/** A copy of a template, as its `root` and each of its `data-part` elements. */
export function instantiate(id) {
  const root = byId(id).content.firstElementChild.cloneNode(true);
  const parts = [...root.querySelectorAll("[data-part]")].map((part) => [part.dataset.part, part]);
  return { root, ...Object.fromEntries(parts) };
}

/** Leaves equal text alone, so that a selection survives and screen readers do not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Shows a message, and scrolls to it if need be. */
export function announce(element, text) {
  element.textContent = text;
  if (text) element.scrollIntoView({ block: "nearest" });
}

/** Leaves an equal list alone, since rebuilding it would close an open menu. */
export function setOptions(select, values, preferred = select.value) {
  const { options } = select;
  if (options.length === values.length && values.every((v, i) => v === options[i].value)) return;
  select.replaceChildren(
    ...values.map((value) => new Option(value || "None", value, false, value === preferred)),
  );
}

/** Shows one button in place of another. Focus on a hidden button would be lost. */
export function swapButtons(leaving, arriving) {
  const hadFocus = document.activeElement === leaving;
  leaving.hidden = true;
  arriving.hidden = false;
  if (hadFocus) arriving.focus();
}

export function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    // While an input method is composing, Enter only confirms a character.
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}

export function onSubmit(form, act) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    act(event);
  });
}

export function copyOnClick(button, text) {
  const label = button.textContent;
  button.addEventListener("click", async () => {
    button.textContent = (await copy(text())) ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = label), COPIED_MS);
  });
}

/** A page on plain HTTP from another machine has no `navigator.clipboard`. */
async function copy(text) {
  if (navigator.clipboard) return navigator.clipboard.writeText(text).then(() => true, () => false);
  const focused = document.activeElement;
  const field = Object.assign(document.createElement("textarea"), { value: text });
  document.body.append(field);
  field.select();
  const isCopied = document.execCommand("copy");
  field.remove();
  focused.focus();
  return isCopied;
}

export function download(name, text) {
  const href = URL.createObjectURL(new Blob([text]));
  Object.assign(document.createElement("a"), { href, download: name }).click();
  URL.revokeObjectURL(href);
}

// A button often gives way to its opposite, as Send does to Stop, so a double click would undo itself.
document.addEventListener(
  "click",
  (event) => {
    if (event.detail < 2 || !event.target.closest("button")) return;
    event.preventDefault();
    event.stopPropagation();
  },
  { capture: true },
);
